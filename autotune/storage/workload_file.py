"""Writing a workload as CSV. `readers.workloads` reads it, also after a person has edited it."""

from __future__ import annotations

import csv
import io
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


def _cell(value: Value | None) -> Value | None:
    return str(value).lower() if isinstance(value, bool) else value


def encode(items: Iterable[WorkloadItem]) -> bytes:
    """The common axes and m always have a column. Any others come last."""
    items = list(items)
    own_axes = in_order({axis for item in items for axis, _ in item.problem.others} - {*COMMON_AXES, M})
    text = io.StringIO()
    columns = (*FIRST_COLUMNS, M.name, "seconds", STOCK_COLUMN, *(axis.name for axis in own_axes))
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
