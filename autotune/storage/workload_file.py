"""Writing a workload as CSV. `readers.workloads` reads it, also after a person has edited it."""

from __future__ import annotations

import csv
import io
from collections.abc import Iterable

from autotune.core.workload import WorkloadItem

VERSION = 1
MAX_ROWS = 100_000
VERSION_COLUMN = "workload_version"  # a column and not a header line, so that any CSV reader opens the file


def encode(items: Iterable[WorkloadItem]) -> bytes:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(("op", "dtype", "n", "batch", "nrhs", "upper", "calls", "device", VERSION_COLUMN))
    for item in items:
        p = item.problem
        upper = "" if p.upper is None else str(p.upper).lower()
        writer.writerow((p.op, p.dtype, p.n, p.batch, p.nrhs, upper, item.calls, item.device, VERSION))
    return text.getvalue().encode()
