"""What a call would save on a card that is not here, from the nearest shapes in that card's recordings."""

from __future__ import annotations

import functools
import math
from collections.abc import Collection, Sequence

import numpy as np

from autotune.analysis.timings import Shape, shapes_of
from autotune.bench.savings import Timing, TimingOf
from autotune.core.axes import Size
from autotune.core.names import CUDA, FAST, PORTABLE, STOCK
from autotune.core.problem import Problem
from autotune.fit.workload import OVERHEAD_US
from autotune.ops import stock
from autotune.ops.registry import routes_of
from autotune.ops.route_spec import RouteSpec
from autotune.runtime.layers import Layers
from autotune.storage import measurements_file, shipped, table_file

_FURTHEST = 10.0  # the factor by which the nearest recorded shape's sizes may differ, all told
_NEIGHBOURS, _ANOTHER_OPTION = 16, 1.5  # the second counts as this factor in size


def _place(problem: Problem) -> list[float]:
    return [
        math.log(axis.code(problem))
        if isinstance(axis, Size)
        else axis.code(problem) * math.log(_ANOTHER_OPTION)
        for axis in problem.values
    ]


def seconds_from(shapes: Sequence[Shape], problem: Problem, route: str) -> float | None:
    """By a power law of the sizes, fitted to the nearest of these shapes of its op. None if none is near."""
    from sklearn.linear_model import Ridge  # slow to import

    timed = [shape for shape in shapes if route in shape.times.get(FAST, {})]
    if not timed:
        return None
    offsets = np.array([_place(shape.problem) for shape in timed]) - _place(problem)
    factors = np.exp(abs(offsets).sum(1))
    near = factors.argsort(kind="stable")[:_NEIGHBOURS]
    if factors[near[0]] > _FURTHEST:
        return None
    logarithms = np.log([timed[at].times[FAST][route] / 1e6 for at in near])
    fit = Ridge(alpha=0.01).fit(
        offsets[near], logarithms, sample_weight=(factors[near[0]] / factors[near]) ** 2
    )
    return math.exp(fit.intercept_)


def from_recordings(card: str, ops: Collection[str]) -> TimingOf:
    """With the tables that a program gets on that card by default."""
    tables = [table_file.load_table(shipped.tables()[name]) for name in (card, PORTABLE)]
    layers, build = Layers(tables, None, may_learn=False), stock.on_machine(tables[0].machines[0].fingerprint)

    @functools.cache
    def recorded() -> list[Shape]:
        runs = map(measurements_file.read, shipped.recorded_on(card, ops))
        return shapes_of(cell for run in runs for cell in run.cells if cell.problem.op in ops)

    def timing_of(problem: Problem, device: str) -> Timing | None:
        def usable(name: str) -> RouteSpec | None:
            spec = routes_of(problem.op, CUDA).get(name)
            return None if spec is None or build.why_ineligible(spec, problem) else spec

        route = layers.decide(problem, usable, None).routes[FAST]
        route = route if usable(route) else STOCK
        shapes = [shape for shape in recorded() if shape.problem.op_and_dtype == problem.op_and_dtype]
        stock_s, route_s = (seconds_from(shapes, problem, name) for name in (STOCK, route))
        return Timing(route, stock_s, route_s + OVERHEAD_US / 1e6) if stock_s and route_s else None

    return timing_of
