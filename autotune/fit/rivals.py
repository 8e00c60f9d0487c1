"""The simpler rules that a table has to beat."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from autotune.catalog import CUSOLVER, DTYPES, MAGMA, UPSTREAM
from autotune.fit import dataset, upstream
from autotune.fit.contest import Contest
from autotune.fit.lattice import midpoint
from autotune.fit.scoring import Chooser
from autotune.timings import Shape, routes_in

THIS_TABLE = "this table"
BLIND = "a table blind to the state"
BLIND_TO = {"nrhs": "a table blind to nrhs", "upper": "one set of rules for both factors"}
UPSTREAM_RULE = "the rule of pytorch#185344"
ONE_THRESHOLD = "the best single threshold"
RULE_OF_2021 = "the 2021 rule"


def _or_fallback(contest: Contest, route: str, shape: Shape, state: str) -> str:
    """A simple rule knows no limits, so where its route cannot run it gets the table's fallback."""
    return route if route in shape.times[state] else contest.otherwise


@dataclass(frozen=True)
class Threshold:
    axis: str
    cut: int
    below: str
    above: str

    def __str__(self) -> str:
        return f"{self.above} from {self.axis} {self.cut}, else {self.below}"


def best_threshold(contest: Contest, shapes: Sequence[Shape]) -> Threshold:
    data = dataset.build(contest, shapes)
    fallback = np.minimum(data.regret[:, [contest.routes.index(contest.otherwise)]], dataset.WORST_REGRET)
    regret = np.where(np.isinf(data.regret), fallback, data.regret) * data.weight[:, None]
    best = float("inf"), Threshold("n", 1, contest.otherwise, contest.otherwise)
    for column, axis in enumerate(("n", "batch")):
        values, position = np.unique(data.X[:, column], return_inverse=True)
        sums = np.zeros((len(values), regret.shape[1]))
        np.add.at(sums, position, regret)
        below = sums.cumsum(axis=0)[:-1]
        above = sums.sum(axis=0) - below
        if len(below):
            totals = (below.min(axis=1) + above.min(axis=1)).round(4)
            k = int(totals.argmin())
            routes = (contest.routes[side[k].round(4).argmin()] for side in (below, above))
            if totals[k] < best[0]:
                best = totals[k], Threshold(axis, midpoint(int(values[k]), int(values[k + 1])), *routes)
    return best[1]


def choosers(contest: Contest, threshold: Threshold) -> dict[str, Chooser]:
    def by_threshold(shape: Shape, state: str) -> str:
        above = getattr(shape.problem, threshold.axis) >= threshold.cut
        return _or_fallback(contest, threshold.above if above else threshold.below, shape, state)

    def always(route: str) -> Chooser:
        return lambda shape, state: _or_fallback(contest, route, shape, state)

    rivals: dict[str, Chooser] = {ONE_THRESHOLD: by_threshold}
    for route in dict.fromkeys((contest.baseline, *contest.routes)):
        rivals[f"always {route}"] = always(route)
    if contest.kind == UPSTREAM and contest.dtype in DTYPES:
        rivals[UPSTREAM_RULE] = lambda shape, state: upstream.route_for(shape.problem)
    if contest.op == "inv" and {CUSOLVER, MAGMA} <= routes_in(contest.shapes):
        rivals[RULE_OF_2021] = lambda shape, state: CUSOLVER if shape.problem.batch <= 2 else MAGMA
    return rivals
