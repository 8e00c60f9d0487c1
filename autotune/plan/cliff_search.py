"""Closing in on stock's cliffs by rough timings. A sweep then times and traces both sides of each."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator
from itertools import pairwise

from autotune.analysis.cliffs import JUMP, LOOP_BATCHES, is_loop, jump_height, moved
from autotune.core.axes import BATCH, N, Size
from autotune.core.problem import Problem
from autotune.ops.registry import OPS
from autotune.plan.grid import Grid

_VALUES = tuple(2**power for power in range(11))  # on any line
_SMALL_N, _MIDDLE_N, _LARGE_N, _LONG_BATCH = 8, 64, 1024, 4096
_LONGEST_US = 3e4  # a line ends after a call this long

TimeOf = Callable[[Problem], float]  # stock's, in microseconds


def _jumps(axis: Size, low: Problem, high: Problem, time_of: TimeOf, grid: Grid) -> Iterator[Problem]:
    """The gap is halved for as long as it could hide a jump. A smooth rise soon ends that."""
    times, start, end = (time_of(low), time_of(high)), axis.code(low), axis.code(high)
    if max(times) < JUMP * min(times):
        return
    middle = moved(low, axis, max(start + 1, math.isqrt(start * end)))
    if middle != high and grid.holds(middle):
        yield from _jumps(axis, low, middle, time_of, grid)
        yield from _jumps(axis, middle, high, time_of, grid)
    elif jump_height(axis, low, high, *times) >= JUMP:
        yield from (low, high)


def _line(start: Problem, axis: Size, time_of: TimeOf, grid: Grid) -> Iterator[Problem]:
    for problem in filter(grid.holds, (moved(start, axis, value) for value in _VALUES)):
        yield problem
        if time_of(problem) > _LONGEST_US:
            return


def near_cliffs(grid: Grid, op: str, dtype: str, time_of: TimeOf) -> list[Problem]:
    """Both sides of each jump along a few lines, and two batches at the least n at which stock loops."""
    time_of = functools.cache(time_of)
    few, more = LOOP_BATCHES
    small = grid.at(op, dtype, _SMALL_N, more).with_values(OPS[op].bench_setting or {})
    starts = [
        *((moved(small, BATCH, batch), N) for batch in (more, _LONG_BATCH)),
        *((moved(small, N, n), BATCH) for n in (_SMALL_N, _MIDDLE_N, _LARGE_N)),
        *((small, size) for size in OPS[op].sizes),
    ]
    found = [
        problem
        for start, axis in starts
        for low, high in pairwise(_line(start, axis, time_of, grid))
        for problem in _jumps(axis, low, high, time_of, grid)
    ]
    for longer in _line(small, N, time_of, grid):
        pair = moved(longer, BATCH, few), longer
        if grid.holds(pair[0]) and is_loop(*pair, time_of(pair[0]), time_of(longer)):
            found += pair
            break
    return list(dict.fromkeys(found))
