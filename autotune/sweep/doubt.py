"""The order in which a short sweep times its grid: first where the portable default is least sure."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from autotune.core.axes import BATCH, Axis, N
from autotune.core.names import ANY, FUSED
from autotune.core.problem import Problem, axes_of
from autotune.core.table import Entry, Range
from autotune.ops.registry import timed_route

_NEIGHBOURS: dict[Axis, float] = {N: 1.3, BATCH: 3.0}  # they lie this factor away, on either side
_USUAL_BATCH = 16
_LEAST_DOUBT = 0.15  # it has not seen this card


def doubt(portable: Entry | None, problem: Problem) -> float:
    """It is sure only well inside the rules for our kernels. Elsewhere a route that it leaves out may win."""
    if portable is None:
        return 1.0
    neighbours = (
        problem.with_values({axis: max(1, round(axis.code(problem) * factor**side))})
        for axis, factor in _NEIGHBOURS.items()
        for side in (-1, 1)
    )
    routes = {portable.choose(each, ANY) for each in (problem, *neighbours)}
    return _LEAST_DOUBT if all(timed_route(problem.op, each).library == FUSED for each in routes) else 1.0


def _likely_seconds(problem: Problem) -> float:
    """Roughly what it takes to time all routes. Only the ratios matter."""
    return 0.06 + problem.n / 5000 + problem.largest_input * (problem.n + 100) / 2e10


def corners(problems: Sequence[Problem]) -> list[Problem]:
    """Of one op and dtype: a few that span the same range as they all do."""
    kept, whole = sorted(problems, key=_likely_seconds), Range.of(problems)
    for problem in reversed(kept.copy()):
        rest = [each for each in kept if each != problem]
        kept = rest if rest and Range.of(rest) == whole else kept
    return kept


def _in_each_rule(portable: Entry | None, problems: Sequence[Problem]) -> list[Problem]:
    """The card's table will replace the portable default, so a rule that no timing confirms is lost."""
    found = []
    for rule in portable.rules[ANY] if portable else ():
        inside = [problem for problem in problems if problem in rule.box]
        if not inside:
            continue
        if timed_route(inside[0].op, rule.route).library == FUSED:
            # The fit follows such a rule to its ends, and its largest n is hardest.
            found.append(min(inside, key=lambda problem: (-problem.n, abs(problem.batch - _USUAL_BATCH))))
        else:
            found.append(min(inside, key=_likely_seconds))
    return found


def _by_doubt(
    portable: Entry | None, candidates: Sequence[Problem], timed: Sequence[Problem]
) -> Iterator[Problem]:
    """Each next shape has the most doubt and room around it, for its time."""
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


def least_sure_first(
    portable: Entry | None, coarsest: Sequence[Problem], finer: Sequence[Problem]
) -> Iterator[Problem]:
    """For one op and dtype, from its grid. The corners come first, since they settle the table's range."""
    first = [*corners(coarsest), *_in_each_rule(portable, [*coarsest, *finer])] if coarsest else []
    yield from first
    yield from _by_doubt(portable, [*coarsest, *finer], first)
