"""The problems on which the survey checks a route. Each dtype has its own, since the limits differ."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from itertools import product

from autotune.core.axes import M
from autotune.core.names import CPU, CUDA
from autotune.core.problem import Problem
from autotune.ops.checking import families
from autotune.ops.registry import OPS
from autotune.ops.route_spec import RouteSpec
from autotune.plan.grid import Grid

_SHAPES = ((8, 3), (32, 4), (130, 3))  # n and batch
_PLUG_IN_SHAPES = ((8, 1), *_SHAPES)  # a library may treat a single matrix otherwise
_LARGEST_FOR_ACCURACY = {CUDA: 256, CPU: 32}  # in n
_TALL_AND_WIDE = ((40, 8), (3, 5))  # m and n
_EVERY_OPTION_UP_TO = 32


def _dtypes(grid: Grid, spec: RouteSpec) -> list[str]:
    return [dtype for op, dtype in grid.ops_and_dtypes if op == spec.op and dtype in spec.dtypes]


def _at(grid: Grid, spec: RouteSpec, shapes: Sequence[tuple[int, int]]) -> list[Problem]:
    return [grid.at(spec.op, dtype, *shape) for dtype, shape in product(_dtypes(grid, spec), shapes)]


def usual(grid: Grid, spec: RouteSpec) -> list[Problem]:
    """For the checks of `info` and of memory."""
    if not spec.is_own:
        return grid.nearest_for(spec, _at(grid, spec, _PLUG_IN_SHAPES))
    problems = _at(grid, spec, _SHAPES)
    return grid.nearest_for(spec, [problem for problem in problems if problem.n in spec.limits.n] or problems)


def away_from(n: int, grid: Grid, spec: RouteSpec) -> list[Problem]:
    """For a route that has crashed at this size: smaller ones if it takes any, or else larger ones."""
    taken = grid.nearest_for(spec, _at(grid, spec, (*_PLUG_IN_SHAPES, (3, 1), (3, 3))))
    return [problem for problem in taken if problem.n < n] or [problem for problem in taken if problem.n > n]


def _tall_and_wide(grid: Grid, spec: RouteSpec) -> list[Problem]:
    op = OPS[spec.op]
    shapes = product(_dtypes(grid, spec), _TALL_AND_WIDE if M in op.axes else ())
    problems = (op.problem(dtype, n, spec.hard_matrices, {M: m}) for dtype, (m, n) in shapes)
    moved = (spec.nearest(problem.with_values(op.bench_setting or {})) for problem in problems)
    return list(filter(spec.takes, dict.fromkeys(moved)))


def for_accuracy(
    grid: Grid, spec: RouteSpec, problems: Sequence[Problem], *, keeps_to_their_sizes: bool = False
) -> list[Problem]:
    """At the sizes of these, and tall and wide ones. Our own routes get long batches, which saves calls."""
    rectangular = [] if keeps_to_their_sizes else _tall_and_wide(grid, spec)
    largest = _LARGEST_FOR_ACCURACY[spec.device]
    affordable = [problem for problem in problems if problem.largest_input <= families.COUNT * largest**2]
    small = [problem for problem in affordable if problem.n <= largest]
    if spec.is_own:
        chosen = small or ([] if rectangular else affordable)  # its limits may leave out every small one
        chosen = [spec.nearest(replace(problem, batch=spec.hard_matrices)) for problem in chosen]
    else:
        chosen = small or [spec.nearest(replace(problem, batch=1)) for problem in problems]
    one_a_size = [*{(problem.dtype, problem.n): problem for problem in chosen}.values()]
    with_options = (
        problem.with_values(setting)
        for problem in one_a_size
        if problem.n <= _EVERY_OPTION_UP_TO
        for setting in OPS[spec.op].settings[1:]
    )
    return list(filter(spec.takes, [*one_a_size, *with_options, *rectangular]))
