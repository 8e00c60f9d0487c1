"""Keeps a route that crashes or hangs on many shapes from using up the budget."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable

from autotune.measurements import FAILED, TIMED, Cell
from autotune.problem import Problem, distance

# From this many failures, and this share of the budget lost to them:
WARY = 2, 0.08  # the route is left out where the nearest shape that it was tried on is a failure
RETIRED = 3, 0.2  # and then everywhere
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
        if problem in sound or not is_past(*WARY):
            return False
        nearest = min(distance(problem, other) for other in lost)
        return is_past(*RETIRED) or not any(distance(problem, other) < nearest for other in sound)
