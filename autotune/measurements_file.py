"""measurements.jsonl: a header line, then a line a cell (docs/formats.md)."""

from __future__ import annotations

import json
import math
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from autotune import files
from autotune import measurements as m
from autotune.errors import FileError
from autotune.files import flag, text, whole_number
from autotune.measurements import Cell, Machine, Measurements, Trace
from autotune.problem import STATES, Problem
from autotune.workload import Demand

NAME = "measurements.jsonl"
FORMAT = "autotune-measurements"
VERSION = 3  # version 2 is the same without a workload, and version 1 also without nrhs and upper
_HINT = "Restore the file from a copy, or remove the damaged line."


def _line(record: dict[str, Any]) -> bytes:
    return json.dumps(record, separators=(",", ":"), allow_nan=False).encode() + b"\n"


def _encode_machine(machine: Machine) -> dict[str, Any]:
    traces = [{**t.problem.record, "route": t.route, "libraries": t.libraries} for t in machine.traces]
    return {**vars(machine), "traces": traces}


def _encode_cell(cell: Cell) -> bytes:
    record = {
        **cell.problem.record,
        "route": cell.route, "history": cell.history, "round": cell.round, "machine": cell.machine,
        "status": cell.status, "use": cell.use, "state": cell.state,
        "probes_us": cell.probes, "samples_us": cell.samples, "seconds": cell.seconds,
    }  # fmt: skip
    return _line({**record, "note": cell.note} if cell.note else record)


def encode(run: Measurements) -> bytes:
    header = {
        "format": FORMAT, "version": VERSION, "plan": run.plan, "seed": run.seed, "search": run.search,
        "machines": [_encode_machine(machine) for machine in run.machines],
    }  # fmt: skip
    if run.workload:
        header["workload"] = [
            {**d.problem.record, "calls": d.calls, "part_of": d.part_of} for d in run.workload
        ]
    return _line(header) + b"".join(map(_encode_cell, run.cells))


def create(path: Path, run: Measurements) -> None:
    with files.writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("xb") as file:
            file.write(encode(run))


def append(path: Path, cells: Iterable[Cell]) -> None:
    with files.writing(path), path.open("ab") as file:
        file.write(b"".join(map(_encode_cell, cells)))


def _decode_problem(record: dict[str, Any]) -> Problem:
    return Problem(
        text(record["op"], "op"),
        text(record["dtype"], "dtype"),
        whole_number(record["n"], "n"),
        whole_number(record["batch"], "batch"),
        whole_number(record["nrhs"], "nrhs") if "nrhs" in record else None,
        flag(record["upper"], "upper") if "upper" in record else None,
    )


def decode_machine(record: dict[str, Any]) -> Machine:
    return Machine(
        id=text(record["id"], "id"),
        fingerprint={key: str(value) for key, value in record["fingerprint"].items()},
        origin=text(record["origin"], "origin"),
        command=str(record.get("command", "")),
        unavailable=dict(record.get("unavailable", {})),
        traces=tuple(
            Trace(_decode_problem(t), t["route"], tuple(t["libraries"])) for t in record.get("traces", ())
        ),
        kernels=dict(record.get("kernels", {})),
        notes=tuple(map(str, record.get("notes", ()))),
    )


def _one_of(record: dict[str, Any], key: str, allowed: tuple[str | None, ...]) -> Any:
    if record[key] not in allowed:
        raise ValueError(f"{key} is {record[key]!r:.40}, and must be one of {', '.join(map(str, allowed))}")
    return record[key]


def _decode_cell(record: dict[str, Any], machines: tuple[str, ...]) -> Cell:
    cell = Cell(
        problem=_decode_problem(record),
        route=text(record["route"], "route"),
        history=text(record["history"], "history"),
        round=whole_number(record["round"], "round", 0),
        machine=_one_of(record, "machine", machines),
        samples=tuple(map(float, record["samples_us"])),
        probes=tuple(map(float, record["probes_us"])),
        state=_one_of(record, "state", (*STATES, None)),
        status=_one_of(record, "status", (*m.TIMED, *m.UNUSABLE, m.UNSTEADY)),
        use=_one_of(record, "use", (m.FIT, m.SCORE, m.SENTINEL)),
        note=str(record.get("note", "")),
        seconds=float(record["seconds"]),
    )
    if cell.status in m.TIMED and not (cell.samples and all(0 < time < math.inf for time in cell.samples)):
        raise ValueError("a timed cell needs samples above zero")
    return cell


def decode(content: bytes, path: Path) -> Measurements:
    first, *lines = content.removeprefix(b"\xef\xbb\xbf").split(b"\n")
    with files.decoding(f"{path}, line 1", _HINT):
        header = json.loads(first)
        files.check_format(header, FORMAT, VERSION, path, "Give a run folder or a timings file.")
        machines = tuple(map(decode_machine, header["machines"]))
        plan = None if header["plan"] is None else dict(header["plan"])
        seed, search = whole_number(header["seed"], "seed", 0), _one_of(header, "search", ("full", "small"))
        workload = tuple(
            Demand(_decode_problem(d), whole_number(d["calls"], "calls"), part_of=str(d["part_of"]))
            for d in header.get("workload", ())
        )
    ids = tuple(machine.id for machine in machines)
    cells = []
    for number, line in enumerate(lines, start=2):
        # A sweep that was killed can leave its last line unfinished.
        torn = number == len(lines) + 1 and not line.rstrip().endswith(b"}")
        if line.strip() and not torn:
            with files.decoding(f"{path}, line {number}", _HINT):
                cells.append(_decode_cell(json.loads(line), ids))
    return Measurements(machines, tuple(cells), plan, seed, search, workload)


def locate(path: Path) -> Path:
    """The file itself, given it or its run folder."""
    if not path.is_dir():
        return path
    if not (path / NAME).is_file():
        raise FileError(
            f"{path} has no {NAME}.", "Give a folder that `autotune sweep` or `autotune fit` wrote."
        )
    return path / NAME


def read(path: Path) -> Measurements:
    path = locate(path)
    return decode(files.read_bytes(path), path)
