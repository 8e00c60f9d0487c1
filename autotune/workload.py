"""The problems that a program calls, and how often. `readers.workloads` opens what this writes."""

from __future__ import annotations

import csv
import io
from collections.abc import Iterable
from dataclasses import dataclass

from autotune.problem import Problem

VERSION = 1
MOST_ROWS = 100_000
VERSION_COLUMN = "workload_version"  # a column and not a header line, so that any CSV reader opens the file


@dataclass(frozen=True)
class Demand:
    problem: Problem
    calls: int = 1
    device: str = ""  # where it was traced, if that is known
    part_of: str = ""  # the op that was named, where PyTorch runs that as several of ours

    @property
    def likely_us(self) -> float:
        """A rough guess at the time of all its calls, to order problems that have not been timed."""
        p = self.problem
        return self.calls * (100 + 2 * p.n + p.largest_input * (p.n + 100) / 3e6)


def encode(demands: Iterable[Demand]) -> bytes:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(("op", "dtype", "n", "batch", "nrhs", "upper", "calls", "device", VERSION_COLUMN))
    for demand in demands:
        p = demand.problem
        upper = "" if p.upper is None else str(p.upper).lower()
        writer.writerow((p.op, p.dtype, p.n, p.batch, p.nrhs, upper, demand.calls, demand.device, VERSION))
    return text.getvalue().encode()
