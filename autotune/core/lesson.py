"""A lesson is what a program's first call taught this machine about a class of problems."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from autotune.core.axes import Size
from autotune.core.names import STOCK
from autotune.core.problem import Problem

REROUTING_US, MARGIN = 12.0, 1.05  # a route must beat stock after the first is added, by the second
IN_PYTHON_US = 13.0  # what a call took more on an H200, at the median, where a lesson overruled the table


@dataclass(frozen=True)
class Lesson:
    problem: Problem  # the one that was timed
    stock_us: float | None  # None where stock is hopeless, or fails
    routes_us: Mapping[str, float]
    rejected: Mapping[str, str] = field(default_factory=dict)  # by route, what was wrong with its answer

    def _distance_to(self, problem: Problem) -> float:
        """The factor by which the two problems' sizes differ, all told."""
        sizes = (axis for axis in problem.values if isinstance(axis, Size))
        pairs = (sorted((axis.code(problem), axis.code(self.problem))) for axis in sizes)
        return math.prod(larger / smaller for smaller, larger in pairs)

    def choose(self, problem: Problem, expected: str, is_usable: Callable[[str], bool]) -> str | None:
        """For a problem of the class, for which the portable default says `expected`. None is no opinion.

        A route that the portable default does not expect here needs a lead that covers the distance from the
        timed shape, since a loop that wins at batch 5 may lose at batch 8. It must also make up for being
        called from Python, since the compiled executor serves only what the tables choose.
        """
        if expected not in (STOCK, *self.routes_us, *self.rejected) and is_usable(expected):
            return None  # its limits, or its rule, end between the two shapes
        costs = {route: us + IN_PYTHON_US * (route != expected) for route, us in self.routes_us.items()}
        for route in sorted(costs, key=costs.__getitem__):
            lead = MARGIN * (1 if route == expected else self._distance_to(problem))
            if (self.routes_us[route] + REROUTING_US) * lead <= (self.stock_us or math.inf) and is_usable(
                route
            ):
                return route
        return STOCK
