"""Where a tree may cut each axis. A cut is given as the last value on its lower side."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from itertools import pairwise

import numpy as np

from autotune.core.axes import BATCH, Axis, N, Size
from autotune.core.boxes import Box
from autotune.core.problem import Problem
from autotune.fit.dataset import Integers

_TWOS = {2**power for power in range(41)}
_THREES = {3 * 2**power for power in range(19)}
# Libraries change their kernels at such numbers, and cuBLAS's solve does from 64.
_ROUND: dict[Axis, set[int]] = {N: _TWOS | _THREES | {63}, BATCH: _TWOS | {3, 6, 12, 24, 48}}
_FEW_VALUES = 32
_MAX_CUTS = 256  # on n or batch alone, which bounds the fit's time


def midpoint(low: int, high: int) -> int:
    """The least value on the upper side of a cut at the geometric midpoint."""
    return math.isqrt(low * high) + 1


def _at_limits(axis: Axis, limits: Sequence[Box]) -> set[int]:
    spans = [box.span(axis) for box in limits]
    return {edge for span in spans for edge in (span.low - 1, span.high) if edge is not None and edge > 0}


def _for_each(columns: Sequence[Axis], on_size: Callable[[int, Size], set[int]]) -> list[Integers]:
    """An axis that is no size may be cut between any two codes."""
    return [
        np.array(
            sorted(on_size(index, axis)) if isinstance(axis, Size) else range(axis.whole.high or 0), np.int64
        )
        for index, axis in enumerate(columns)
    ]


def at_round_values(
    columns: Sequence[Axis], limits: Sequence[Box], timed: Sequence[Problem] = ()
) -> list[Integers]:
    """For many axes, on which a sweep's shapes lie too far apart to place a cut exactly."""

    def on_size(index: int, axis: Size) -> set[int]:
        cuts = _ROUND.get(axis, _TWOS) | _at_limits(axis, limits)
        values = sorted(set(map(axis.code, timed)))
        # A few values were chosen by a user, who expects them told apart.
        for low, high in pairwise(values) if len(values) <= _FEW_VALUES else ():
            if not any(low <= cut < high for cut in cuts):
                cuts.add(midpoint(low, high) - 1)
        return cuts

    return _for_each(columns, on_size)


def between_values(columns: Sequence[Axis], limits: Sequence[Box], points: Integers) -> list[Integers]:
    """For n and batch alone, where a sweep has closed in on each boundary."""

    def on_size(index: int, axis: Size) -> set[int]:
        middles = [midpoint(low, high) - 1 for low, high in pairwise(np.unique(points[:, index]).tolist())]
        if len(middles) > _MAX_CUTS:  # evenly on a log scale, where small sizes each keep their cut
            wanted = np.geomspace(middles[0], middles[-1], _MAX_CUTS).round()
            middles = np.take(middles, np.searchsorted(middles, wanted)).tolist()
        return set(middles) | _at_limits(axis, limits)

    return _for_each(columns, on_size)
