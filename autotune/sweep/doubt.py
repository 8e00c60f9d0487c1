"""The order in which a short sweep times its grid: first where the portable default is least sure."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from autotune.core.axes import BATCH, Axis, N
from autotune.core.names import ANY, STOCK
from autotune.core.problem import Problem, axes_of
from autotune.core.table import Entry

_NEIGHBOURS: dict[Axis, float] = {N: 1.3, BATCH: 3.0}  # they lie this factor away, on either side
_LEAST_DOUBT = 0.15  # it has not seen this card


def doubt(portable: Entry | None, problem: Problem) -> float:
    """1 where it has no opinion, and otherwise by how many neighbouring shapes get another route."""
    if portable is None or (route := portable.choose(problem, ANY)) == STOCK:
        return 1.0
    neighbours = [
        problem.with_values({axis: max(1, round(axis.code(problem) * factor**side))})
        for axis, factor in _NEIGHBOURS.items()
        for side in (-1, 1)
    ]
    others = sum(portable.choose(each, ANY) != route for each in neighbours)
    return min(1.0, _LEAST_DOUBT + others / 2)


def _likely_seconds(problem: Problem) -> float:
    """Roughly what it takes to time all routes on an H100. Only the ratios matter."""
    return 0.03 + problem.n / 3000 + problem.largest_input * (problem.n + 100) / 2e10


def least_sure_first(
    portable: Entry | None, candidates: Sequence[Problem], timed: Sequence[Problem]
) -> Iterator[Problem]:
    """Of one op and dtype. Each next shape has the most doubt and room around it, for its time."""
    import numpy as np

    axes = axes_of(candidates)
    places = np.array([problem.place(axes) for problem in candidates]).reshape(-1, len(axes))
    worth = np.array([doubt(portable, each) / _likely_seconds(each) ** 0.5 for each in candidates])
    gaps = np.full(len(candidates), 1e6)

    def take(problem: Problem) -> Problem:
        np.minimum(gaps, np.linalg.norm(places - problem.place(axes), axis=1), out=gaps)
        return problem

    for problem in timed:
        take(problem)
    while gaps.any():
        yield take(candidates[int((worth * gaps).round(6).argmax())])
