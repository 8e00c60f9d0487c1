"""Worker side: which calls the survey traces, and the kernels that they launch."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Collection, Sequence
from itertools import product

import torch

from autotune.core.names import MAGMA, PREFERENCES
from autotune.core.problem import Problem
from autotune.measure.bench import Bench
from autotune.ops import stock
from autotune.plan.grid import Grid
from autotune.plan.plan import Plan

# A direct route names its library, so its label needs fewer shapes than a preference's.
_DIRECT_BATCHES = (2, 17)

Call = tuple[Problem, str]  # with a route


def _problems(plan: Plan) -> list[Problem]:
    """The grid's own shapes, and one for each direct route that takes none of them."""
    grid = Grid(plan)
    problems = grid.traced()
    direct = [problem for problem in problems if problem.batch in _DIRECT_BATCHES]
    for spec, (op, dtype) in product(plan.specs(), grid.ops_and_dtypes):
        own = [problem for problem in direct if problem.op_and_dtype == (op, dtype)]
        is_direct = op == spec.op and dtype in spec.dtypes and spec.name not in PREFERENCES
        if is_direct and own and not any(map(spec.is_worth_timing, own)):
            problems.append(spec.nearest(own[0]))
    return [problem for problem in problems if not stock.installed().fails_on_size(problem)]


def calls_to_trace(plan: Plan, skip: Collection[str]) -> list[Call]:
    return [
        (problem, name)
        for problem in dict.fromkeys(_problems(plan))
        for name, spec in plan.routes_for(problem.op).items()
        if name in PREFERENCES or problem.batch in _DIRECT_BATCHES
        if not (name == MAGMA and stock.installed().loops_under_magma(problem))
        if spec.label not in skip and spec.is_worth_timing(problem)
    ]


def launches_of(bench: Bench, calls: Sequence[Call]) -> dict[Call, dict[str, int]]:
    """Each kernel's count. It is empty where the profiler is shut out, or has lost events."""
    from autotune.gpu.trace import kernel_trace

    if not calls or not torch._C._autograd.kineto_available():
        return {}
    input_for = functools.lru_cache(maxsize=1)(bench.make_input)
    with kernel_trace() as (end_section, sections):
        for problem, name in calls:
            arguments = input_for(problem)
            end_section()
            # A route that raises on a shape is recorded when that shape is timed.
            with contextlib.suppress(Exception):
                bench.select(problem.op, arguments, name)()
            end_section()
        bench.problem = None
        bench.announce(None)
    # Every other section has the kernels that made an input.
    return dict(zip(calls, sections[1::2], strict=True)) if len(sections) == 2 * len(calls) else {}
