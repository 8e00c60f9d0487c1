"""Keeps a route that crashes or hangs on many shapes from using up the budget."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable

from autotune.core.measurements import FAILED, TIMED, Cell
from autotune.core.problem import Problem, nearest_to

# Each is a number of failures, and the share of the budget that was lost to them.
WARY = (3, 0.08), (1, 0.2)  # from either, a route is left out where its nearest tried shape is a failure
RETIRED = 3, 0.25  # and from this on every new shape
_COSTLY_S = 1.0  # an error that is only raised costs less than any lost worker


class Quarantine:
    def __init__(self, budget_s: float) -> None:
        self._budget_s = budget_s
        # By op and route.
        self._sound: dict[tuple[str, str], set[Problem]] = defaultdict(set)
        self._lost_s: dict[tuple[str, str], dict[Problem, float]] = defaultdict(dict)

    def note(self, cells: Iterable[Cell]) -> None:
        for cell in cells:
            key = cell.problem.op, cell.route
            if cell.status in TIMED:
                self._sound[key].add(cell.problem)
            elif cell.status == FAILED and cell.seconds >= _COSTLY_S:
                self._lost_s[key][cell.problem] = cell.seconds

    def spares(self, route: str, problem: Problem) -> bool:
        lost, sound = self._lost_s[problem.op, route], self._sound[problem.op, route]

        def is_past(count: int, share: float) -> bool:
            return len(lost) >= count and sum(lost.values()) >= share * self._budget_s

        if problem in lost:
            return True
        if problem in sound or not any(is_past(*each) for each in WARY):
            return False
        _, nearest = nearest_to(problem, [*lost, *sound])
        return is_past(*RETIRED) or nearest < len(lost)
