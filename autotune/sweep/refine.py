"""Where one more timing is worth most: between shapes with different winners, and on close calls."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import pairwise

from autotune.analysis.timings import CLEAR, Shape, winner
from autotune.core.axes import BATCH, N_WEIGHT, Axis, N
from autotune.core.boxes import Box
from autotune.core.problem import Problem, axes_of
from autotune.ops.route_spec import RouteSpec

MAX_ROUNDS = 3
CLOSE_CALL = 1.05
MIN_GAP: dict[Axis, float] = {
    N: 1.015,
    BATCH: 1.15,
}  # between neighbours; a finer boundary wins nothing measurable
NEIGHBOURS = 5

Contests = Collection[tuple[str, ...]]


def _stake(low: Shape, high: Shape, contests: Contests) -> tuple[float, set[str]]:
    """The log time that a misplaced boundary between two shapes could lose, and the winners at issue."""
    stake = 0.0
    rivals: set[str] = set()
    for routes in contests:
        worst = 0.0
        for state in low.times:
            one, other = low.among(state, routes), high.among(state, routes)
            if not one or not other or winner(one) == winner(other):
                continue
            # A winner that could not run on the other side has an unknown cost there; assume a real one.
            losses = [
                math.log(here[winner(there)] / min(here.values())) if winner(there) in here else 0.1
                for here, there in ((one, other), (other, one))
            ]
            if min(losses) > 0.01 and max(losses) > math.log(CLEAR):
                worst = max(worst, min(sum(losses), 1.0))
                rivals |= {winner(one), winner(other)}
        stake += worst
    return stake, rivals


def _between(low: int, high: int, axis: Axis, rivals: Iterable[Box]) -> int:
    """The value to try: a limit of one of the rivals, else the middle, on a round number if one is near."""
    for limits in rivals:
        span = limits.span(axis)
        for edge in (span.low - 1, span.low) if span.high is None else (span.low, span.high, span.high + 1):
            if low < edge < high:
                return int(edge)
    # Cliffs lie just past multiples of a tile's size.
    if axis == N and high < 1.15 * low:
        for edge in (value for value in range(low + 1, high) if value % 16 in (0, 1) and value > 15):
            return edge
    return min(max(round(math.sqrt(low * high)), low + 1), high - 1)


def _lines(shapes: Iterable[Shape]) -> Iterator[tuple[Axis, list[Shape]]]:
    """Shapes that differ on one axis only, in order along it."""
    lines = defaultdict(list)
    for shape in shapes:
        for axis in MIN_GAP:
            lines[axis, shape.problem.with_values({axis: 0})].append(shape)
    for (axis, _), line in sorted(lines.items(), key=lambda item: (item[0][0].name, item[0][1])):
        yield axis, sorted(line, key=lambda shape: shape.problem)


def _cost(shape: Shape) -> float:
    return sum(cell.seconds for cell in shape.cells) / max(len(shape.rounds), 1) + 0.02


def boundary_shapes(
    shapes: Iterable[Shape], contests: Contests, specs: Mapping[str, RouteSpec]
) -> dict[Problem, float]:
    """New shapes that halve a gap in which the winner changes, each with its worth for the time it takes."""
    worth: dict[Problem, float] = defaultdict(float)
    for axis, line in _lines(shapes):
        for low, high in pairwise(line):
            start, end = axis.code(low.problem), axis.code(high.problem)
            if end - start < 2 or end / start < MIN_GAP[axis]:
                continue
            stake, rivals = _stake(low, high, contests)
            if not stake:
                continue
            # Past a factor of a few, two shapes on one line are not neighbours: others lie in between.
            gap = min(math.log(end / start) * (N_WEIGHT if axis == N else 1), 1.2)
            value = _between(
                start, end, axis, (specs[name].limits_for(low.problem.dtype) for name in sorted(rivals))
            )
            problem = low.problem.with_values({axis: value})
            worth[problem] += stake * gap / math.sqrt(_cost(low) + _cost(high))
    return dict(worth)


def _doubt(neighbours: Sequence[Shape], contests: Contests) -> float:
    """The log time that the best single route loses over these shapes, summed over the contests."""
    doubt = 0.0
    for routes in contests:
        timed = [
            times
            for shape in neighbours
            for state in list(shape.times)[:1]
            if (times := shape.among(state, routes))
        ]
        regrets = [
            {route: min(math.log(time / min(times.values())), 0.7) for route, time in times.items()}
            for times in timed
        ]
        # Where a route could not run, its cost is unknown; assume a real one.
        doubt += min(sum(own.get(route, 0.1) for own in regrets) for route in routes)
    return doubt


def contested(candidates: Sequence[Problem], shapes: Sequence[Shape], contests: Contests) -> list[Problem]:
    """The candidates, with those first whose neighbours disagree most for the time that they take.

    With axes beyond n and batch there are too many lines to halve the gaps on each.
    """
    if not candidates or len(shapes) < NEIGHBOURS:
        return list(candidates)
    from scipy.spatial import KDTree

    axes = axes_of(candidates)
    gaps, nearest = KDTree([shape.problem.place(axes) for shape in shapes]).query(
        [problem.place(axes) for problem in candidates], NEIGHBOURS
    )
    worth = {}
    for problem, gap, indices in zip(candidates, gaps[:, 0].tolist(), nearest.tolist(), strict=True):
        neighbours = [shapes[index] for index in indices]
        worth[problem] = (_doubt(neighbours, contests) + 0.1) * gap / math.sqrt(sum(map(_cost, neighbours)))
    return sorted(candidates, key=lambda problem: -worth[problem])


def unconfirmed_flips(shapes: Iterable[Shape], contests: Contests) -> list[Shape]:
    """Shapes where the state seems to change the winner, and a further round can still settle it."""
    return [
        shape
        for shape in shapes
        if len(shape.rounds) < MAX_ROUNDS
        and any((flip := shape.flip(routes)) and shape.rounds_that_flip(flip) < 2 for routes in contests)
    ]


def close_calls(shapes: Iterable[Shape], contests: Contests) -> list[Shape]:
    """Shapes timed once whose two best routes are nearly level, the cheapest first."""

    def close(shape: Shape) -> bool:
        ranked = (sorted(shape.among(state, routes).values()) for routes in contests for state in shape.times)
        return any(len(times) > 1 and times[1] < CLOSE_CALL * times[0] for times in ranked)

    return sorted((s for s in shapes if len(s.rounds) == 1 and close(s)), key=lambda s: (_cost(s), s.problem))


def disturbed(shapes: Iterable[Shape]) -> list[Shape]:
    """Shapes that have no calm timing, the cheapest first."""
    return sorted((shape for shape in shapes if shape.disturbed), key=lambda s: (_cost(s), s.problem))
