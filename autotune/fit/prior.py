"""A short sweep's fit starts from the portable default (docs/method.md).

A few dozen shapes cannot place every boundary. So where they confirm a rule for one of our kernels, rows
that stand for that rule are added. They guide the fit only: every figure comes from timings.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator
from itertools import product

import numpy as np

from autotune.core.axes import BATCH, N
from autotune.core.boxes import Box
from autotune.core.names import ANY, DISPATCH, FUSED
from autotune.core.problem import Problem, nearest_to
from autotune.core.table import Range, Rule
from autotune.fit import dataset
from autotune.fit.dataset import Dataset
from autotune.fit.tasks import FitTask
from autotune.ops.registry import timed_route
from autotune.storage.table_file import portable_default

CONFIRMS_UP_TO = 0.2  # the route's log regret on the nearest timed shape in its rule
OTHERS_REGRET, WEIGHT = 0.4, 0.3  # of an added row, beside a timed one
_STEPS = 4  # values on each size


def _spread_over(box: Box, problem: Problem) -> Iterator[Problem]:
    """That problem at other shapes, the box's corners among them."""
    sizes = (np.geomspace(span.low, span.high or span.low, _STEPS).round() for span in (box.n, box.batch))
    for n, batch in product(*map(np.unique, sizes)):
        yield problem.with_values({N: int(n), BATCH: int(batch)})


def _rules_for(task: FitTask) -> list[Rule]:
    has_plug_in = not all(timed_route(task.op, route).is_own for route in task.routes)
    if task.kind != DISPATCH or task.imported or has_plug_in:
        return []
    entry = portable_default().entries.get((task.op, task.dtype))
    rules = entry.rules[ANY] if entry else ()
    return [r for r in rules if r.route in task.routes and timed_route(task.op, r.route).library == FUSED]


def adding_rows(task: FitTask) -> Callable[[Dataset], Dataset]:
    rules, covered = _rules_for(task), Range.of(shape.problem for shape in task.training)
    problem_at = {shape.problem.point(task.columns): shape.problem for shape in task.training}

    @functools.cache
    def may_take(route: str, problem: Problem) -> bool:
        return problem in task.limits[route] and task.eligibility.allows(route, problem)

    def add(data: Dataset) -> Dataset:
        timed = [problem_at[tuple(point)] for point in dataset.points(data.X[::2]).tolist()]
        is_never_timed = np.isnan(data.own_regret).all(axis=0)
        points, regrets = [], []
        for rule in rules:
            column, box = task.routes.index(rule.route), rule.box & covered.box
            rows = [row for row, problem in enumerate(timed) if problem in box]
            for problem in filter(box.__contains__, _spread_over(box, timed[0])) if rows else ():
                row = rows[nearest_to(problem, [timed[row] for row in rows])[1]]
                if data.regret[2 * row, column] <= CONFIRMS_UP_TO and may_take(rule.route, problem):
                    points.append(problem.point(task.columns))
                    regrets.append([OTHERS_REGRET if may_take(r, problem) else math.inf for r in task.routes])
                    regrets[-1][column] = 0
        if not points:
            return data
        added = np.where(is_never_timed, np.inf, np.repeat(regrets, 2, axis=0))
        return Dataset(
            X=np.vstack([data.X, dataset.in_both_states(np.array(points))]),
            regret=np.vstack([data.regret, added]),
            own_regret=np.vstack([data.own_regret, np.full_like(added, np.nan)]),
            weight=np.concatenate([data.weight, np.full(len(added), WEIGHT)]),
            flips=data.flips,
        )

    return add
