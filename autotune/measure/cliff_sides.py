"""Worker side: the rough timings by which the survey looks for stock's cliffs."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping

from autotune.analysis.libraries import short_name
from autotune.core.measurements import CliffSide
from autotune.core.names import FAST, STOCK
from autotune.core.problem import Problem
from autotune.errors import is_out_of_memory
from autotune.measure.bench import Bench
from autotune.plan import cliff_search
from autotune.plan.grid import Grid


def search(bench: Bench) -> list[Problem]:
    """In each op's first dtype, since PyTorch's switches are mostly the same in all."""

    def time_of(problem: Problem) -> float:
        call = bench.select(problem.op, bench.make_input(problem), STOCK)
        call()
        if bench.state:
            bench.state.pin(FAST)
        return min(*bench.timer.turn(call), *bench.timer.turn(call))

    grid, found = Grid(bench.plan), []
    for op in bench.plan.ops:
        for dtype in [dtype for own, dtype in grid.ops_and_dtypes if own == op][:1]:
            try:
                found += cliff_search.near_cliffs(grid, op, dtype, time_of)
            except Exception as error:
                if not is_out_of_memory(error):  # the sweep can do without, and finds its own limit
                    raise
    return found


def described(problem: Problem, launches: Mapping[str, int]) -> CliffSide:
    counts: Counter[str] = Counter()
    for kernel, count in launches.items():
        counts[short_name(kernel)] += count
    return CliffSide(problem, tuple(counts.items()))
