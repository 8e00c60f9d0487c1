"""Writing a workload as CSV. `readers.workloads` reads it, also after a person has edited it."""

from __future__ import annotations

import csv
import io
from collections.abc import Iterable

from autotune.core.axes import COMMON_AXES, Value, in_order
from autotune.core.workload import WorkloadItem

VERSION = 1
MAX_ROWS = 100_000
VERSION_COLUMN = "workload_version"  # a column and not a header line, so that any CSV reader opens the file


def _cell(value: Value | None) -> Value | None:
    return str(value).lower() if isinstance(value, bool) else value


def encode(items: Iterable[WorkloadItem]) -> bytes:
    """The common axes always have a column. Any others follow the version."""
    items = list(items)
    own_axes = in_order(axis for item in items for axis, _ in item.problem.others if axis not in COMMON_AXES)
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    common, own = ([axis.name for axis in axes] for axes in (COMMON_AXES, own_axes))
    writer.writerow(("op", "dtype", "n", "batch", *common, "calls", "device", VERSION_COLUMN, *own))
    for item in items:
        problem = item.problem
        on_common, on_own = ([_cell(problem.get(axis)) for axis in axes] for axes in (COMMON_AXES, own_axes))
        writer.writerow(
            (*problem.op_and_dtype, *problem.shape, *on_common, item.calls, item.device, VERSION, *on_own)
        )
    return text.getvalue().encode()
