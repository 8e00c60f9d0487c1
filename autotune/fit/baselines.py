"""The simpler rules that a table has to beat."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from autotune.analysis.scoring import Policy
from autotune.analysis.timings import Shape, routes_in
from autotune.core.axes import Axis, Option
from autotune.core.names import DTYPES, UPSTREAM
from autotune.fit import dataset
from autotune.fit.cuts import midpoint
from autotune.fit.tasks import FitTask
from autotune.ops.declaration import KnownRule
from autotune.ops.registry import OPS

THIS_TABLE = "this table"
BLIND = "a table blind to the state"
ONE_THRESHOLD = "the best single threshold"


def blind_to(axis: Axis) -> str:
    if isinstance(axis, Option) and axis.noun:
        return f"one set of rules for {'both' if len(axis.values) == 2 else 'all'} {axis.noun}s"
    return f"a table blind to {axis.name}"


def _or_fallback(task: FitTask, route: str, shape: Shape, state: str) -> str:
    """A simple rule knows no limits, so where its route cannot run it gets the table's fallback."""
    return route if route in shape.times[state] else task.otherwise


@dataclass(frozen=True)
class Threshold:
    axis: str
    cut: int
    below: str
    above: str

    def __str__(self) -> str:
        return f"{self.above} from {self.axis} {self.cut}, else {self.below}"


def best_threshold(task: FitTask, shapes: Sequence[Shape]) -> Threshold:
    data = dataset.build(task, shapes)
    fallback = np.minimum(data.regret[:, [task.routes.index(task.otherwise)]], dataset.WORST_REGRET)
    regret = np.where(np.isinf(data.regret), fallback, data.regret) * data.weight[:, None]
    best = float("inf"), Threshold("n", 1, task.otherwise, task.otherwise)
    for column, axis in enumerate(("n", "batch")):
        values, position = np.unique(data.X[:, column], return_inverse=True)
        sums = np.zeros((len(values), regret.shape[1]))
        np.add.at(sums, position, regret)
        below = sums.cumsum(axis=0)[:-1]
        above = sums.sum(axis=0) - below
        if len(below):
            totals = (below.min(axis=1) + above.min(axis=1)).round(4)
            k = int(totals.argmin())
            routes = (task.routes[side[k].round(4).argmin()] for side in (below, above))
            if totals[k] < best[0]:
                best = totals[k], Threshold(axis, midpoint(int(values[k]), int(values[k + 1])), *routes)
    return best[1]


def policies(task: FitTask, threshold: Threshold) -> dict[str, Policy]:
    def by_threshold(shape: Shape, state: str) -> str:
        above = getattr(shape.problem, threshold.axis) >= threshold.cut
        return _or_fallback(task, threshold.above if above else threshold.below, shape, state)

    def always(route: str) -> Policy:
        return lambda shape, state: _or_fallback(task, route, shape, state)

    def following(rule: KnownRule) -> Policy:
        return lambda shape, state: rule.route_for(shape.problem)

    found: dict[str, Policy] = {ONE_THRESHOLD: by_threshold}
    for route in dict.fromkeys((task.baseline, *task.routes)):
        found[f"always {route}"] = always(route)
    op = OPS.get(task.op)
    if op and op.upstream_rule and task.kind == UPSTREAM and task.dtype in DTYPES:
        found[op.upstream_rule.name] = following(op.upstream_rule)
    for rule in op.known_rules if op else ():
        if set(rule.routes) <= routes_in(task.shapes):
            found[f"{rule.name} ({rule.explanation})"] = following(rule)
    return found
