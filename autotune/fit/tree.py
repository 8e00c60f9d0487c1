"""The tree for ops that have nrhs or a factor: cuts on any axis, in any order, at round values."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from autotune.core.axes import BATCH, Axis, N, Size
from autotune.core.boxes import Box
from autotune.core.problem import Problem
from autotune.core.spans import Span
from autotune.fit.dataset import Floats, Integers
from autotune.fit.lattice import BARRED, UNIT, midpoint

_TWOS = {2**power for power in range(41)}
_THREES = {3 * 2**power for power in range(19)}
# The last value before each cut. Libraries change their kernels at such numbers, and cuBLAS's solve from 64.
_ROUND: dict[Axis, set[int]] = {N: _TWOS | _THREES | {63}, BATCH: _TWOS | {3, 6, 12, 24, 48}}
_FEW_VALUES = 32
_TRIES = (3, 2)  # how many axes are followed to the end, at the root and below it; further down, one
_SOFTNESS = 0.1  # in log time


def ends(limits: Sequence[Box], columns: Sequence[Axis], timed: Sequence[Problem] = ()) -> list[Integers]:
    """For each axis, the largest value of every bin but the last."""
    found = []
    for axis in columns:
        if not isinstance(axis, Size):
            found.append(np.arange(axis.whole.high or 0))
            continue
        spans = [box.span(axis) for box in limits]
        edges = {span.low - 1 for span in spans} | {span.high for span in spans if span.high is not None}
        cuts = _ROUND.get(axis, _TWOS) | {edge for edge in edges if edge > 0}
        values = sorted(set(map(axis.code, timed)))
        # A few values were chosen by a user, who expects them told apart.
        for low, high in pairwise(values) if len(values) <= _FEW_VALUES else ():
            if not any(low <= cut < high for cut in cuts):
                cuts.add(midpoint(low, high) - 1)
        found.append(np.array(sorted(cuts)))
    return found


@dataclass(frozen=True)
class _Subtree:
    cost: int
    leaves: list[tuple[Box, int]]


def _unevenness(sums: Floats) -> Floats:
    """A soft least cost for each row of (cost by label, weight).

    The plain least cost gives no credit to a cut that pays only after a second one.
    """
    weight = sums[:, -1]
    mean = sums[:, :-1] / weight[:, None]
    least = mean.min(axis=1)
    spread = np.exp((least[:, None] - mean) / _SOFTNESS).sum(axis=1)
    return np.asarray(weight * (least - _SOFTNESS * np.log(spread)))


class Grower:
    """Rows summed into bins, from which a tree is grown for any price of a leaf."""

    def __init__(
        self,
        points: Integers,
        cost: Floats,
        weight: Floats,
        cuts: Sequence[Integers],
        columns: Sequence[Axis],
        axes: Sequence[Axis],
    ) -> None:
        """`cost` is by row and label, infinite where barred. `cuts` are from `ends`. Only `axes` are cut."""
        self._ends, self._columns = cuts, columns
        binned = np.column_stack(
            [np.searchsorted(self._ends[a], points[:, a]) * (axis in axes) for a, axis in enumerate(columns)]
        )
        self._bins, bin_of = np.unique(binned, axis=0, return_inverse=True)

        def summed(columns: Floats) -> Floats:
            return np.column_stack([np.bincount(bin_of.ravel(), column) for column in columns.T])

        self._known_cuts: dict[bytes, list[tuple[float, int, int]]] = {}
        barred = np.isinf(cost)
        self._cost = np.round(summed(np.where(barred, 0, cost) * weight[:, None]) * UNIT).astype(np.int64)
        self._cost[summed(barred.astype(float)) > 0] = BARRED
        self._guide = summed(np.column_stack([np.minimum(cost, 1), np.ones(len(cost))]) * weight[:, None])

    def cheapest(self, price: Integers) -> list[tuple[Box, int]]:
        """Each leaf's box and label, for a low sum of cost and the `price` of each leaf's label."""
        return self._grow(np.arange(len(self._bins)), Box(), price, 0).leaves

    def _cuts(self, rows: Integers) -> list[tuple[float, int, int]]:
        """The most promising cut on each axis, best first, as (score, axis, last bin on the left)."""
        if (key := rows.tobytes()) not in self._known_cuts:  # cuts in another order lead to the same box
            self._known_cuts[key] = self._find_cuts(rows)
        return self._known_cuts[key]

    def _find_cuts(self, rows: Integers) -> list[tuple[float, int, int]]:
        guide, found = self._guide[rows], []
        for axis, bins in enumerate(self._bins[rows].T):
            order = np.argsort(bins, kind="stable")
            last = (bins[order[1:]] != bins[order[:-1]]).nonzero()[0]
            if len(last):
                running = guide[order].cumsum(axis=0)
                sides = _unevenness(np.concatenate([running[last], running[-1] - running[last]]))
                scores = (sides[: len(last)] + sides[len(last) :]).round(3)
                best = last[scores.argmin()]
                found.append((scores.min(), axis, int(bins[order[best]] + bins[order[best + 1]] - 1) // 2))
        return sorted(found)

    def _grow(self, rows: Integers, box: Box, price: Integers, depth: int) -> _Subtree:
        cost = self._cost[rows]
        totals = cost.sum(axis=0) + price
        best = _Subtree(int(totals.min()), [(box, int(totals.argmin()))])
        if best.cost <= cost.min(axis=1).sum() + price.min() + np.median(price):
            return best  # even two perfect leaves would not pay
        for _, axis, cut in self._cuts(rows)[: _TRIES[depth] if depth < len(_TRIES) else 1]:
            span, end, on_left = (
                box.span(self._columns[axis]),
                int(self._ends[axis][cut]),
                self._bins[rows, axis] <= cut,
            )
            left, right = (
                self._grow(rows[side], box.with_span(self._columns[axis], part), price, depth + 1)
                for side, part in ((on_left, Span(span.low, end)), (~on_left, Span(end + 1, span.high)))
            )
            if left.cost + right.cost < best.cost:
                best = _Subtree(left.cost + right.cost, left.leaves + right.leaves)
        return best
