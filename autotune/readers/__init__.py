"""Other people's timing files, into measurements (docs/formats.md)."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from pathlib import Path

from autotune.core.fingerprint import machine_id
from autotune.core.measurements import FAILED, IMPORTED, OK, Cell, Machine, Measurements
from autotune.errors import FileError
from autotune.readers import blocks, records, routes, text
from autotune.readers.rows import BATCH_HINT, RowReader, Timing
from autotune.readers.table import Progress, RowError
from autotune.storage import files, measurements_file

_LINES_A_REPORT = 50_000


def _is_ours(content: bytes) -> bool:
    """Also a file of ours that has lost its first line, or is of another kind: the error then says so."""
    start = content[:4096].removeprefix(b"\xef\xbb\xbf").lstrip()
    return start.startswith(b"{") and (b'"autotune-' in start or b'"probes_us"' in start)


def _every_so_often(stage: str, lines: int, announce: Callable[[str], None]) -> Progress:
    def progress(line: int) -> None:
        if not line % _LINES_A_REPORT:
            announce(f"{stage}, line {line:,} of {lines:,}")

    return progress


def read(
    path: Path,
    ops: Sequence[str] = (),
    dtypes: Sequence[str] = (),
    asked_for: Collection[str] = (),
    announce: Callable[[str], None] = lambda stage: None,
) -> Measurements:
    """A run folder or a timings file. `ops` and `dtypes` fill in where a file does not name them.

    The routes in `asked_for` are taken as they are written, whatever device or library they name.
    """
    path = measurements_file.locate(path)
    content = files.read_bytes(path)
    if _is_ours(content):
        return measurements_file.decode(content, path)
    decoded = text.decoded(content, path)
    lines = decoded.count("\n")
    notes: list[str] = []
    try:
        tables, delimiter = records.find(decoded) if records.is_json(decoded) else [], ","
        if not tables:
            progress = _every_so_often("finding the tables", lines, announce)
            tables, delimiter = blocks.find(text.lines_of(decoded, path), notes, progress)
        if not tables:
            raise FileError(
                f"{path} holds no table of timings.",
                "It needs a header such as `op,dtype,n,batch,route,time_us` or `n,batch,magma (us),cusolver "
                "(us)`, and rows below it.",
            )
        reader = RowReader(tables, delimiter, path.name, ops, dtypes, notes)
        timings = list(reader.timings(_every_so_often("reading the times", lines, announce)))
        if not timings:
            raise RowError(tables[0].line, "there are no times under this header", "Fill them in.")
        for step in (routes.without_the_cpu, routes.named_by_library, routes.with_torch_as_stock):
            timings = step(timings, asked_for, notes)
        routes.note_those_past_limits(timings, notes)
        return _as_measurements(timings, path.name, notes)
    except RowError as error:
        raise FileError(f"{path}, line {error.line}: {error.cause}.", error.hint) from None


def _as_measurements(timings: Sequence[Timing], name: str, notes: list[str]) -> Measurements:
    gpus = {timing.gpu.lower(): timing.gpu for timing in reversed(timings)}
    ids = {key: machine_id({"gpu": key}) for key in gpus}
    earlier: dict[tuple[object, ...], dict[float | None, Timing]] = defaultdict(dict)
    cells = []
    for timing in timings:
        time = timing.microseconds
        repeats = earlier[timing.gpu.lower(), timing.problem, timing.route, timing.state]
        first = next(iter(repeats.values()), timing)
        if first.variant != timing.variant:
            raise RowError(
                timing.line,
                f"this times the same shape as line {first.line} under another setting",
                "A table splits on n, batch, a solve's nrhs and a Cholesky factor. Keep to one of any other "
                "setting, or name the op with --ops.",
            )
        if time in repeats:  # a row pasted twice is no second opinion
            continue
        if repeats and timing.lacks_batch:
            raise RowError(
                timing.line, f"there is no batch column, and line {first.line} has the same n", BATCH_HINT
            )
        cells.append(
            Cell(
                timing.problem, timing.route, "unknown", len(repeats), ids[timing.gpu.lower()],
                samples=() if time is None else (time,), state=timing.state, status=OK if time else FAILED,
            )
        )  # fmt: skip
        repeats[time] = timing
    if any(cell.round for cell in cells):
        notes = [*notes, "Some shapes are timed more than once. The median of each counts."]
    if any(timing.lacks_batch for timing in timings):
        notes = [*notes, "The file gives no batch, so single matrices are assumed."]
    machines = tuple(
        Machine(
            ids[key], {"gpu": gpu} if gpu else {}, IMPORTED, command=name, notes=tuple(dict.fromkeys(notes))
        )
        for key, gpu in sorted(gpus.items())
    )
    return Measurements(machines, tuple(cells))
