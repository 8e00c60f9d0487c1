"""What a call would save on a card that is not here, from the nearest shapes in that card's recordings."""

from __future__ import annotations

import functools
import math
from collections.abc import Collection

from autotune.analysis.timings import Shape, shapes_of
from autotune.bench.savings import Timing, TimingOf
from autotune.core.axes import BATCH, Size
from autotune.core.names import CUDA, FAST, PORTABLE, STOCK
from autotune.core.problem import Problem
from autotune.fit.workload import OVERHEAD_US
from autotune.ops import stock
from autotune.ops.registry import routes_of
from autotune.ops.route_spec import RouteSpec
from autotune.runtime.layers import Layers
from autotune.storage import measurements_file, shipped, table_file

_FURTHEST = 4.0  # the factor by which a recorded shape's sizes may differ, all told


def _distance(one: Problem, other: Problem) -> float:
    """As a factor. Another option counts as a small difference in size."""
    ratios = (
        axis.code(one) / axis.code(other)
        if isinstance(axis, Size)
        else 1 + (one.get(axis) != other.get(axis)) / 2
        for axis in one.values
    )
    return math.prod(max(ratio, 1 / ratio) for ratio in ratios)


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
        times = (
            (_distance(problem, shape.problem), shape.problem, shape.times.get(FAST, {}))
            for shape in recorded()
            if shape.problem.op_and_dtype == problem.op_and_dtype
        )
        near = [each for each in times if each[0] <= _FURTHEST and {STOCK, route} <= each[2].keys()]
        if not near:
            return None
        _, like, own = min(near, key=lambda each: each[:2])
        # A shorter batch takes no less than its share, and a longer one no less than the whole.
        scale = min(1, BATCH.code(problem) / like.batch) / 1e6
        return Timing(route, own[STOCK] * scale, (own[route] * scale + OVERHEAD_US / 1e6))

    return timing_of
