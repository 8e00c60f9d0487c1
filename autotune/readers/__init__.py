"""Other people's timing files, into measurements (docs/timing-files.md)."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Sequence
from pathlib import Path

from autotune.core.fingerprint import machine_id
from autotune.core.measurements import FAILED, IMPORTED, OK, Cell, Machine, Measurements
from autotune.errors import FileError
from autotune.readers import blocks, routes, text
from autotune.readers.blocks import RowError
from autotune.readers.rows import BATCH_HINT, RowReader, Timing
from autotune.storage import files, measurements_file


def read(
    path: Path, ops: Sequence[str] = (), dtypes: Sequence[str] = (), asked_for: Collection[str] = ()
) -> Measurements:
    """A run folder or a timings file. `ops` and `dtypes` fill in where a file does not name them.

    The routes in `asked_for` are taken as they are written, whatever device or library they name.
    """
    path = measurements_file.locate(path)
    content = files.read_bytes(path)
    if content[:16].removeprefix(b"\xef\xbb\xbf").lstrip().startswith(b"{"):
        return measurements_file.decode(content, path)
    tables, delimiter = blocks.find(text.lines_of(content, path))
    if not tables:
        raise FileError(
            f"{path} holds no table of timings.",
            "It needs a header such as `op,dtype,n,batch,route,time_us` or `n,batch,magma (us),cusolver "
            "(us)`, and rows below it.",
        )
    reader = RowReader(tables, delimiter, path.name, ops, dtypes)
    try:
        timings = list(reader.timings())
        if not timings:
            raise RowError(tables[0].line, "there are no times under this header", "Fill them in.")
        timings = routes.without_the_cpu(timings, asked_for, reader.notes)
        timings = routes.named_by_library(timings, asked_for, reader.notes)
        return _as_measurements(timings, path.name, reader.notes)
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
