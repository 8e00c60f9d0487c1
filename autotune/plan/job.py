"""One piece of work for a runner."""

from __future__ import annotations

from dataclasses import dataclass

from autotune.core.measurements import FIT, PINNED, Cell
from autotune.core.names import FAST
from autotune.core.problem import Problem


@dataclass(frozen=True)
class Job:
    """Time these routes, interleaved, on one problem."""

    problem: Problem
    routes: tuple[str, ...]
    history: str
    round: int = 0
    use: str = FIT
    also_slow: tuple[str, ...] = ()  # under the pinned history, the routes to time again in the slow state
    spared: tuple[str, ...] = ()  # the routes that get a cell without being run

    def blank_cell(self) -> Cell:
        """What this job's cells share. Under the pinned history it starts in the fast state."""
        history = f"{PINNED}:{FAST}" if self.history == PINNED else self.history
        return Cell(self.problem, "", history, self.round, use=self.use)
