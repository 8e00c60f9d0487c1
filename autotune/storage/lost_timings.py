"""Noticing that a run has fewer timings than its tables were fitted to, as a copy that was cut short has."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from autotune.core.measurements import Measurements
from autotune.core.table import Table, in_the_worse_state
from autotune.errors import FileError
from autotune.storage import run_folder, table_file

_NOTE = "It was fitted to a run of {} timings."
_MAY_GO = 0.02  # of them, since a damaged line is mended by removing it


def with_count(table: Table, run: Measurements) -> Table:
    return replace(table, notes=(*table.notes, _NOTE.format(len(run.cells))))


def _counts(table: Table, run: Measurements) -> Iterator[tuple[str, float, int]]:
    """What is counted, and how many there were and are. Tables from before 0.2.0 count only shapes."""
    for found in filter(None, (re.fullmatch(_NOTE.format(r"(\d{1,9})"), note) for note in table.notes)):
        yield "timings", int(found[1]), len(run.cells)
    shapes = Counter(problem.op_and_dtype for problem, _ in {(c.problem, c.machine) for c in run.cells})
    for (op, dtype), entry in table.entries.items():
        scored = in_the_worse_state(entry.evidence.get("all_shapes", {}), "shapes")
        yield f"shapes of {op} {dtype}", scored or 0, shapes[op, dtype]


def refuse(folder: Path, run: Measurements) -> None:
    """`run` is what the folder's measurements hold now."""
    for name in run_folder.TABLES:
        counts = []
        with suppress(FileError, ValueError, TypeError, AttributeError):  # the table is damaged
            counts = list(_counts(table_file.load_table(folder / name), run))
        for what, before, now in counts:
            if now < before * (1 - _MAY_GO):
                raise FileError(
                    f"{folder / run_folder.MEASUREMENTS} has lost lines: it has {now:,} {what}, and {name} "
                    f"was fitted to {before:,.0f}. Nothing was replaced.",
                    "Restore the file from a copy, or use what is left with another --out.",
                )
