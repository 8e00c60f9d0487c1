"""The problems that a program calls, and how often."""

from __future__ import annotations

from dataclasses import dataclass

from autotune.core.problem import Problem


@dataclass(frozen=True)
class WorkloadItem:
    problem: Problem
    calls: int = 1
    device: str = ""  # where it was traced, if that is known
    part_of: str = ""  # only in older runs, which timed some ops as their parts: the op that was named
    seconds: float | None = None  # that all its calls took in a trace
    stays_on_stock: str = ""  # why, for a call of an op that we tune

    @property
    def likely_us(self) -> float:
        """A rough guess at the time of all its calls, to order problems that have not been timed."""
        p = self.problem
        return self.calls * (100 + 2 * p.n + p.largest_input * (p.n + 100) / 3e6)
