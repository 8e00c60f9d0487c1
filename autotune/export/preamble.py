"""The opening comment of an export: what it is for, how good it is, and how to make it again."""

from __future__ import annotations

import re
import shlex
import textwrap

from autotune.core.measurements import IMPORTED, REPLAYED, Machine
from autotune.core.names import STOCK
from autotune.core.privacy import public_machine
from autotune.core.table import Entry, Table, fit_command, in_the_worse_state
from autotune.ops.registry import caveats_of, timed_route

_WIDTH = 77
_ON_THE_NEWEST = re.compile(r"^By our model|is not in our model")  # a note of a patch
_LOSES_BELOW = 0.995  # in gain


def _wrapped(text: str, indent: str = "") -> list[str]:
    return textwrap.wrap(text, _WIDTH, initial_indent=indent, subsequent_indent=indent)


def routes_not_in_pytorch(table: Table) -> list[str]:
    """The routes in the rules that a patch cannot call. A timings file's own names may mean anything."""
    from_a_file = any(machine.origin == IMPORTED for machine in table.machines)
    return sorted(
        {
            route
            for entry in table.entries.values()
            for route in entry.chosen_routes
            if (spec := timed_route(entry.op, route)).is_own or not from_a_file
            if not spec.in_pytorch
        }
    )


def _hardware(machine: Machine) -> str:
    details = ", ".join(f"{key} {value}" for key, value in machine.fingerprint.items() if key != "gpu")
    origin = {REPLAYED: " Replayed from a recorded sweep.", IMPORTED: " Read from a timings file."}
    return machine.name + (f": {details}." if details else ".") + origin.get(machine.origin, "")


def _versions(table: Table) -> str:
    builds = [m.fingerprint["torch"] for m in table.machines if "torch" in m.fingerprint]
    releases = dict.fromkeys(re.sub(r"^(\d+\.\d+).*", r"\1", build) for build in builds)
    if not releases:
        return "The timings do not say which PyTorch version they are for."
    return (
        f"For PyTorch {' and '.join(releases)}. Stock chooses differently in other releases: time those anew."
    )


def slower_than_stock(table: Table) -> list[str]:
    entries = (entry for entry in table.entries.values() if entry.evidence.get("baseline_is_stock"))
    return [f"{entry.op} {entry.dtype}" for entry in entries if (entry.figure("gain") or 1) < _LOSES_BELOW]


def _figures(entry: Entry) -> str:
    regret, worst, gain = (entry.figure(name) for name in ("regret", "worst", "gain"))
    if regret is None:
        return f"{entry.op} {entry.dtype}: no figures."
    text = f"{entry.op} {entry.dtype}: regret {regret:.3f}" + (f", at worst {worst:.2f}" if worst else "")
    text += f"; {gain:.2f}x {entry.baseline}" if gain else ""
    if over_stock := entry.evidence.get("over_stock"):
        low, high = over_stock["interval"]
        text += f" (95% interval {low:.2f}-{high:.2f}), worst loss {over_stock['worst_loss']:.2f}x"
    text += "" if entry.evidence.get("held_out") else "; on the fitted shapes, as none were held out"
    if not entry.depends_on_state:
        return f"{text}."
    blind = in_the_worse_state(entry.evidence.get("held_out_without_state", {}), "regret")
    return f"{text}. Without the state: " + (f"regret {blind:.3f}." if blind else "not scored.")


def _commands(table: Table, format: str) -> list[str]:
    sweeps: list[str] = []
    sources = []
    for machine in map(public_machine, table.machines):
        if machine.origin == IMPORTED:
            sources.append(machine.command or "TIMINGS")
        else:
            sources.append(f"run{len(sweeps) + 1}")
            sweeps.append(f"{machine.command or 'autotune sweep --gpu 0'} --out {sources[-1]}")
    return [
        *sweeps,
        fit_command(list(dict.fromkeys(sources)), "fitted", table.fit_options),
        shlex.join(["autotune", "export", f"fitted/{table.kind}.json", "--format", format]),
    ]


def _cautions(table: Table, op: str | None = None) -> list[str]:
    on_newest = [note for note in table.notes if _ON_THE_NEWEST.search(note) and (not op or f" {op}" in note)]
    texts = [*on_newest, *caveats_of(pair for pair in table.chosen if op in (None, pair[0]))]
    return [line for text in texts for line in _wrapped(text.replace("×", "x").replace("–", "-"))]


def in_short(table: Table, entry: Entry) -> list[str]:
    """For one function."""
    cards = " and ".join(dict.fromkeys(machine.name for machine in table.machines))
    replayed = ", replayed" * any(machine.origin == REPLAYED for machine in table.machines)
    text = f"Fitted by linalg-autotune to timings from {cards or 'a file'}{replayed}. {_versions(table)}"
    return [
        *_wrapped(f"{text} {_figures(entry)} kStock leaves the call as it is."),
        *_cautions(table, entry.op),
    ]


def lines(table: Table, format: str) -> list[str]:
    # The first two lines hold nothing from a file: Python looks there for an encoding.
    found = ["Which routine to call for a linear algebra op, fitted to timings by", "linalg-autotune.", ""]
    found += _wrapped(
        f"The answer '{STOCK}' abstains, and leaves the call to PyTorch's own heuristic. It is given for all "
        "that was not measured: shapes out of range, and rectangular, unpivoted or transposed LU calls."
    )
    found += ["", *_wrapped(_versions(table)), "", "Timed on:"]
    for text in dict.fromkeys(map(_hardware, table.machines)):
        found += _wrapped(text, "  ")
    found += ["", *_wrapped(
        "Regret is the chosen route's time over the best of the table's routes, as a geometric mean on "
        "held-out shapes in the worse state. " + (
            "Leave the state out to get the form that needs no probe."
            if any(entry.depends_on_state for entry in table.entries.values())
            else "No rule depends on the state."
        )
    )]  # fmt: skip
    for entry in table.entries.values():
        found += textwrap.wrap(_figures(entry), _WIDTH, initial_indent="  ", subsequent_indent="    ")
    if cautions := _cautions(table):
        found += ["", *cautions]
    if missing := routes_not_in_pytorch(table):
        found += [
            "",
            *_wrapped(f"PyTorch has no routine for {', '.join(missing)}. Fit with --routes pytorch."),
        ]
    return [
        *found,
        "",
        "Generated. To make it again:",
        *(f"  {command}" for command in _commands(table, format)),
    ]
