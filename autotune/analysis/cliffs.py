"""Where stock's time jumps between neighbouring shapes, or grows with the batch as a loop's does.

It knows nothing of any op, and reads only timings (docs/method.md).
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

from autotune.analysis.timings import Shape, winner
from autotune.core.axes import BATCH, Axis, N, Size
from autotune.core.names import ANY, FAST, SLOW
from autotune.core.problem import Problem

JUMP = 2.0  # the least change in time that counts, beyond what the work explains
# The work grows at most as this power of a size. For the other sizes, such as m, it is the square.
_POWERS: dict[Axis, int] = {N: 3, BATCH: 1}
LOOP_BATCHES = (4, 16)  # a sweep compares these
_LOOP_WITHIN = range(2, 65)  # in batch. A longer one fills the GPU, and then every route grows in step
_LOOP_ELEMENTS = 256**2  # of one matrix, for the same reason
_LOOP_SLOPE = 0.75  # of the time against the batch, on logarithmic axes
_WIDEST_GAP = 4  # as a factor, between the two sides of a jump
_REMOVES = 0.6  # the share of a cliff, in logs, that a route must take away


def moved(problem: Problem, axis: Size, value: int) -> Problem:
    """Along n, a size that equals n follows it, so that a square matrix stays square."""
    following = [size for size, own in problem.other_sizes.items() if axis == N and own == problem.n]
    return problem.with_values(dict.fromkeys((axis, *following), value))


def jump_height(axis: Size, low: Problem, high: Problem, low_us: float, high_us: float) -> float:
    """By what factor the time rises beyond the work, or falls though the work grows."""
    explained = (axis.code(high) / axis.code(low)) ** _POWERS.get(axis, 2)
    return float(max(high_us / low_us / explained, low_us / high_us))


def is_loop(low: Problem, high: Problem, low_us: float, high_us: float) -> bool:
    """For two problems that differ in batch alone."""
    is_small = low.largest_input <= _LOOP_ELEMENTS * low.batch
    growth = high.batch / low.batch
    return is_small and growth >= 4 and high_us / low_us >= growth**_LOOP_SLOPE


@dataclass(frozen=True)
class Side:
    problem: Problem
    times: dict[str, float]  # by route
    stock_us: float


@dataclass(frozen=True)
class Cliff:
    machine: str
    axis: Size
    low: Side
    high: Side
    is_loop: bool = False

    @property
    def slow(self) -> Side:
        return max(self.low, self.high, key=lambda side: side.stock_us)

    @property
    def height(self) -> float:
        """The slow side's time over the other's."""
        return self.slow.stock_us / min(self.low.stock_us, self.high.stock_us)

    @property
    def place(self) -> tuple[int, int]:
        return self.axis.code(self.low.problem), self.axis.code(self.high.problem)

    def best_of(self, routes: Collection[str]) -> tuple[str, float] | None:
        """The fastest of these routes on the slow side, and its gain over stock there."""
        times = {route: time for route, time in self.slow.times.items() if route in routes}
        return (winner(times), self.slow.stock_us / min(times.values())) if times else None

    def is_removed_by(self, gain: float) -> bool:
        return math.log(gain) >= _REMOVES * math.log(self.height)


def _lines(sides: Iterable[Side]) -> Iterator[tuple[Size, list[Side]]]:
    """Shapes that differ in one size only, in order along it."""
    lines = defaultdict(list)
    for side in sides:
        for axis in (N, BATCH, *side.problem.other_sizes):
            lines[axis, moved(side.problem, axis, 0)].append(side)
    for (axis, _), line in lines.items():
        yield axis, sorted(line, key=lambda side: axis.code(side.problem))


def _on_line(machine: str, axis: Size, line: Sequence[Side]) -> Iterator[Cliff]:
    for low, high in pairwise(line):
        is_near = axis.code(high.problem) <= _WIDEST_GAP * axis.code(low.problem)
        if is_near and jump_height(axis, low.problem, high.problem, low.stock_us, high.stock_us) >= JUMP:
            yield Cliff(machine, axis, low, high)
    if axis == BATCH and (within := [side for side in line if side.problem.batch in _LOOP_WITHIN]):
        compared = [side for side in within if side.problem.batch in LOOP_BATCHES] or within
        for first, last in {(0, len(within) - 1), (within.index(compared[0]), within.index(compared[-1]))}:
            low, high = within[first], within[last]
            if is_loop(low.problem, high.problem, low.stock_us, high.stock_us):
                yield Cliff(machine, axis, low, high, is_loop=True)


def every_sighting(shapes: Iterable[Shape], stock: str) -> list[Cliff]:
    """On every line of timed shapes. `stock` is the route that stands for unpatched PyTorch."""
    sides = defaultdict(list)
    for shape in shapes:
        times = next((shape.times[state] for state in (FAST, ANY, SLOW) if state in shape.times), {})
        if stock in times and not shape.disturbed:
            others = {route: time for route, time in times.items() if route != stock}
            sides[shape.machine].append(Side(shape.problem, others, times[stock]))
    return [
        cliff
        for machine, own in sides.items()
        for axis, line in _lines(own)
        for cliff in _on_line(machine, axis, line)
    ]


def grouped(sightings: Iterable[Cliff]) -> list[list[Cliff]]:
    """The sightings of each cliff, with those first that place it most closely. An op's loops are one."""
    groups: dict[object, dict[tuple[int, int], list[Cliff]]] = defaultdict(dict)  # by kind and first place
    for cliff in sorted(sightings, key=lambda c: (c.place[1] / c.place[0], -c.height, c.low.problem)):
        alike = groups[
            cliff.machine, cliff.low.problem.op, cliff.axis, cliff.is_loop, cliff.slow is cliff.high
        ]
        low, high = place = cliff.place
        if place not in alike:
            place = next((own for own in alike if cliff.is_loop or low <= own[0] < own[1] <= high), place)
        alike.setdefault(place, []).append(cliff)
    return [group for alike in groups.values() for group in alike.values()]
