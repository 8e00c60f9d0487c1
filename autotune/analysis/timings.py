"""Cells reduced to one time for each shape, state and route, for the planner, the fit and the report."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from statistics import median

from autotune.core.measurements import DROPPED, FAULTY, FIT, OK, SENTINEL, TIMED, UNUSABLE, Cell
from autotune.core.names import ANY, FAST, SLOW
from autotune.core.problem import Problem
from autotune.ops.registry import timed_route

CLEAR = 1.03  # a route is clearly better than another from this ratio of their times

Times = Mapping[str, Mapping[str, float]]  # state: route: microseconds


@dataclass(frozen=True)
class Shape:
    """One problem on one machine. `times` has the states it was timed in, or ANY where none is known."""

    machine: str
    problem: Problem
    use: str
    times: Times
    rounds: tuple[Times, ...]
    unusable: frozenset[str]  # routes that failed here, or answered wrongly
    cells: tuple[Cell, ...]
    faulty: frozenset[str] = frozenset()  # the unusable routes, but for those that were never run
    ineligible: frozenset[str] = frozenset()  # routes that work, but that a program may not take here

    @property
    def disturbed(self) -> str | None:
        return next((cell.disturbed for cell in self.cells if cell.disturbed), None)

    def among(self, state: str, routes: Collection[str]) -> dict[str, float]:
        """The times of those that can be chosen."""
        times = self.times.get(state, {})
        return {
            route: time for route, time in times.items() if route in routes and route not in self.ineligible
        }

    def flip(self, routes: Collection[str]) -> tuple[str, str] | None:
        """The winners in the fast and the slow state, where each is clearly the wrong choice in the other."""
        fast, slow = self.among(FAST, routes), self.among(SLOW, routes)
        if not fast or not slow:
            return None
        winners = winner(fast), winner(slow)
        return winners if _flips(self.times, *winners) else None

    def rounds_that_flip(self, winners: tuple[str, str], least_slowdown: float = 0.0) -> int:
        """The rounds that show this flip, with the fast state's winner slowed by more than this factor."""
        slowed = winners[0]
        return sum(
            _flips(times, *winners) and times[SLOW][slowed] > least_slowdown * times[FAST][slowed]
            for times in self.rounds
        )


def winner(times: Mapping[str, float]) -> str:
    return min(times, key=lambda route: (times[route], route))


def geometric_mean(values: Iterable[float]) -> float:
    logs = [math.log(value) for value in values]
    return math.exp(math.fsum(logs) / len(logs))


def times_among(times: Times, state: str, routes: Collection[str]) -> dict[str, float]:
    return {route: time for route, time in times.get(state, {}).items() if route in routes}


def _flips(times: Times, in_fast: str, in_slow: str) -> bool:
    fast, slow = (times_among(times, state, (in_fast, in_slow)) for state in (FAST, SLOW))
    if len(fast) < 2 or len(slow) < 2:
        return False
    return fast[in_slow] >= CLEAR * fast[in_fast] and slow[in_fast] >= CLEAR * slow[in_slow]


def spread_between_rounds(shapes: Iterable[Shape]) -> list[float]:
    """The relative difference between the first two rounds, for each time that was taken twice."""
    return [
        abs(time / again - 1)
        for shape in shapes
        if len(shape.rounds) > 1
        for state, times in shape.rounds[0].items()
        for route, time in times.items()
        if (again := shape.rounds[1].get(state, {}).get(route))
    ]


def routes_in(shapes: Iterable[Shape]) -> set[str]:
    return {cell.route for shape in shapes for cell in shape.cells}


def ignores_state(op: str, route: str) -> bool:
    return not timed_route(op, route).feels_state


def _reduce(cells: Iterable[Cell]) -> Times:
    grouped: dict[tuple[str, str], list[Cell]] = defaultdict(list)
    for cell in cells:
        grouped[cell.state or ANY, cell.route].append(cell)
    times: dict[str, dict[str, float]] = defaultdict(dict)
    for (state, route), group in sorted(grouped.items()):
        # A dropped timing is a floor. It counts only where no round went to the end.
        best_status = OK if any(cell.status == OK for cell in group) else DROPPED
        times[state][route] = median(median(cell.samples) for cell in group if cell.status == best_status)
    for (state, route), group in sorted(grouped.items()):
        for other in times:
            if state == ANY or ignores_state(group[0].problem.op, route):
                times[other].setdefault(route, times[state][route])
    if len(times) > 1:
        times.pop(ANY, None)
    return dict(times)


def _calmest(cells: Sequence[Cell]) -> tuple[Cell, ...]:
    """Disturbed timings count until calm ones can stand in for all of them."""
    calm = [cell for cell in cells if not cell.disturbed]
    covered = {(cell.route, cell.state) for cell in calm}
    return tuple(calm if all((cell.route, cell.state) in covered for cell in cells) else cells)


def combine(cells: Sequence[Cell]) -> Shape:
    """The cells of one problem on one machine."""
    unusable = frozenset(cell.route for cell in cells if cell.status in UNUSABLE)
    timed = _calmest([cell for cell in cells if cell.status in TIMED and cell.route not in unusable])
    by_round = defaultdict(list)
    for cell in timed:
        by_round[cell.round].append(cell)
    times = _reduce(timed)
    rounds = (times,) if len(by_round) == 1 else tuple(_reduce(by_round[key]) for key in sorted(by_round))
    use = FIT if any(cell.use == FIT for cell in cells) else cells[0].use
    faulty = frozenset(cell.route for cell in cells if cell.status in FAULTY)
    return Shape(cells[0].machine, cells[0].problem, use, times, rounds, unusable, timed, faulty)


def shapes_of(cells: Iterable[Cell]) -> list[Shape]:
    """Every shape but the sentinels, in an order that does not depend on the order of the cells."""
    grouped = defaultdict(list)
    for cell in cells:
        if cell.use != SENTINEL and not timed_route(cell.problem.op, cell.route).is_withdrawn(cell.problem):
            grouped[cell.problem, cell.machine].append(cell)
    return [combine(grouped[key]) for key in sorted(grouped)]
