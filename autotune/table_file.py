"""thresholds.json and dispatch.json, laid out a rule a line (docs/formats.md)."""

from __future__ import annotations

import json
import os
from itertools import combinations
from pathlib import Path
from typing import Any

from autotune import files
from autotune.files import flag, text, whole_number
from autotune.measurements_file import decode_machine
from autotune.problem import ANY, FLAGS, NO, STATES, STOCK, YES, Box, Span
from autotune.table import PRODUCTS, Entry, Range, Rule, Table

FORMAT = "autotune-table"
VERSION = 2  # version 1 is the same without nrhs and upper
SCHEMA = Path(__file__).with_name("table.schema.json")
_MOST_BYTES = 16 << 20
_MOST_RULES = 1000
_HINT = "Undo the edit, or make the table again with `autotune fit`."
_HOW_TO_READ = [
    "Find the entry for your op and dtype. Outside its range, leave the call to stock PyTorch.",
    "Take the rules for the process's state: 'slow' where a cudaMalloc of 1.5 MB maps a new block each time,",
    "'fast' where it does not, 'any' if you do not know. Bounds are inclusive, and null means no bound.",
    "The rule that holds the call names the route; if none does, 'otherwise' does.",
    "A rule without nrhs (the right-hand sides), nrhs_is_n or upper holds for every value of it.",
    "'libraries' is what a kernel trace saw that route run there.",
]


def _encode_box(box: Box) -> dict[str, Any]:
    spans = {"n": box.n, "batch": box.batch, **box.bounds}
    return {
        axis: span == YES if axis in FLAGS else [max(span.low, 1), span.high] for axis, span in spans.items()
    }


def _encode_rule(rule: Rule) -> dict[str, Any]:
    return {**_encode_box(rule.box), "route": rule.route, "libraries": list(rule.libraries)}


def _encode_entry(entry: Entry) -> dict[str, Any]:
    return {
        "op": entry.op,
        "dtype": entry.dtype,
        "routes": list(entry.routes),
        "baseline": entry.baseline,
        "range": {**_encode_box(entry.range.box), **entry.range.largest},
        "rules": {state: [_encode_rule(rule) for rule in rules] for state, rules in entry.rules.items()},
        "otherwise": entry.otherwise,
        "otherwise_runs": [_encode_rule(rule) for rule in entry.otherwise_runs],
        "evidence": entry.evidence,
    }


def to_document(table: Table) -> dict[str, Any]:
    return {
        "format": FORMAT,
        "version": VERSION,
        "kind": table.kind,
        "how_to_read": _HOW_TO_READ,
        "notes": list(table.notes),
        "entries": [_encode_entry(entry) for entry in table.entries.values()],
        "machines": [
            {"id": m.id, "origin": m.origin, "command": m.command, "fingerprint": dict(m.fingerprint)}
            for m in table.machines
        ],
        "fit_options": table.fit_options,
    }


def _lay_out(value: Any, indent: str = "") -> str:
    """JSON with each rule, each set of figures and each short value on one line."""
    line = json.dumps(value, allow_nan=False)
    if (
        not isinstance(value, dict | list)
        or len(line) <= 100
        or any(key in value for key in ("libraries", "shapes", "batch"))
    ):
        return line
    inner = indent + "  "
    if isinstance(value, list):
        return "[\n" + ",\n".join(inner + _lay_out(item, inner) for item in value) + f"\n{indent}]"
    members = (f"{inner}{json.dumps(key)}: {_lay_out(item, inner)}" for key, item in value.items())
    return "{\n" + ",\n".join(members) + f"\n{indent}}}"


def encode(table: Table) -> bytes:
    return (_lay_out(to_document(table)) + "\n").encode()


def _decode_span(bounds: Any, axis: str) -> Span:
    if not isinstance(bounds, list) or len(bounds) != 2:
        raise ValueError(f"{axis} must be [least, largest], not {bounds!r:.40}")
    low = whole_number(bounds[0], f"the least {axis}")
    return Span(low, None if bounds[1] is None else whole_number(bounds[1], f"the largest {axis}", low))


def _decode_box(record: dict[str, Any]) -> Box:
    counts = ("n", "batch", *(["nrhs"] if "nrhs" in record else []))
    flags = {axis: YES if flag(record[axis], axis) else NO for axis in FLAGS if axis in record}
    return Box(**{axis: _decode_span(record[axis], axis) for axis in counts}, **flags)


def _decode_range(record: dict[str, Any]) -> Range:
    keys = list(PRODUCTS)[: 4 if "nrhs" in record else 2]
    return Range(_decode_box(record), *(whole_number(record[key], key) for key in keys))


def _known_route(name: Any, routes: tuple[str, ...]) -> str:
    if name not in (*routes, STOCK):
        raise ValueError(f"the route {name!r:.40} is not one of this entry's routes")
    return str(name)


def _decode_rules(records: list[Any], routes: tuple[str, ...]) -> tuple[Rule, ...]:
    if len(records) > _MOST_RULES:
        raise ValueError(f"there are more than {_MOST_RULES} rules for one state")
    return tuple(
        Rule(_decode_box(r), _known_route(r["route"], routes), tuple(map(str, r.get("libraries", ()))))
        for r in records
    )


def _decode_entry(record: dict[str, Any]) -> Entry:
    routes = tuple(text(route, "a route") for route in record["routes"])
    rules = {state: _decode_rules(record["rules"][state], routes) for state in (*STATES, ANY)}
    for state, listed in rules.items():
        for (first, one), (second, other) in combinations(enumerate(listed, start=1), 2):
            if one.box.meets(other.box):
                raise ValueError(f"rules {first} and {second} for the state '{state}' overlap")
    return Entry(
        op=text(record["op"], "op"),
        dtype=text(record["dtype"], "dtype"),
        routes=routes,
        baseline=text(record["baseline"], "baseline"),
        range=_decode_range(record["range"]),
        rules=rules,
        otherwise=_known_route(record["otherwise"], routes),
        otherwise_runs=_decode_rules(record.get("otherwise_runs", []), routes),
        evidence=dict(record.get("evidence", {})),
    )


def load_table(path: str | os.PathLike[str]) -> Table:
    """Read a table file, or the dispatch.json of a run folder. Raises AutotuneError if it is not sound."""
    path = Path(path)
    if path.is_dir():
        path /= "dispatch.json"
    content = files.read_bytes(path, _MOST_BYTES)
    with files.decoding(f"{path} is not a sound table", "Give a thresholds.json or dispatch.json."):
        document = json.loads(content)
    files.check_format(document, FORMAT, VERSION, path, "Give a thresholds.json or dispatch.json.")
    with files.decoding(str(path), _HINT):
        entries = {}
        for number, record in enumerate(document["entries"], start=1):
            with files.decoding(f"{path}, entry {number}", _HINT):
                entry = _decode_entry(record)
            entries[entry.op, entry.dtype] = entry
        return Table(
            kind=text(document["kind"], "kind"),
            entries=entries,
            machines=tuple(map(decode_machine, document["machines"])),
            notes=tuple(map(str, document["notes"])),
            fit_options=dict(document["fit_options"]),
        )
