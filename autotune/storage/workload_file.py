"""Writing a workload as CSV. `readers.workloads` reads it, also after a person has edited it."""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Iterable

from autotune.core.axes import COMMON_AXES, M, Value, in_order
from autotune.core.workload import WorkloadItem

VERSION = 2  # version 1 ends at the version's column, and has only the ops that we tune
MAX_ROWS = 100_000
VERSION_COLUMN = "workload_version"  # a column and not a header line, so that any CSV reader opens the file
STOCK_COLUMN = "stays_on_stock"
FIRST_COLUMNS = (
    "op",
    "dtype",
    "n",
    "batch",
    *(a.name for a in COMMON_AXES),
    "calls",
    "device",
    VERSION_COLUMN,
)
_TRACED_COLUMNS = (*FIRST_COLUMNS, M.name, "seconds", STOCK_COLUMN)


def is_a_trace(content: bytes) -> bool:
    """Only a trace gives the seconds of every row, and to the microsecond."""
    header, *rows = (line.split(b",") for line in content.splitlines())
    at = _TRACED_COLUMNS.index("seconds")
    has_our_columns = header[: len(_TRACED_COLUMNS)] == [name.encode() for name in _TRACED_COLUMNS]
    return has_our_columns and all(len(row) > at and re.fullmatch(rb"\d+\.\d{6}", row[at]) for row in rows)


def _cell(value: Value | None) -> Value | None:
    return str(value).lower() if isinstance(value, bool) else value


def encode(items: Iterable[WorkloadItem]) -> bytes:
    """The common axes and m always have a column. Any others come last."""
    items = list(items)
    own_axes = in_order({axis for item in items for axis, _ in item.problem.others} - {*COMMON_AXES, M})
    text = io.StringIO()
    columns = (*_TRACED_COLUMNS, *(axis.name for axis in own_axes))
    writer = csv.DictWriter(text, columns, lineterminator="\n")
    writer.writeheader()
    writer.writerows(
        {name: _cell(value) for name, value in item.problem.record.items()}
        | {"calls": item.calls, "device": item.device, VERSION_COLUMN: VERSION}
        | {
            "seconds": "" if item.seconds is None else f"{item.seconds:.6f}",
            STOCK_COLUMN: item.stays_on_stock,
        }
        for item in items
    )
    return text.getvalue().encode()
