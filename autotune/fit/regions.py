"""A fit's rows summed into bins, and what a tree needs to know of the bins that reach a node.

None of it depends on the price of a leaf. So it is worked out once, for all the trees from the same rows.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from autotune.fit.dataset import Floats, Integers

UNIT = 10_000  # costs are whole numbers, so that sums and ties come out alike on every machine
BARRED = 10**13
_SOFTNESS = 0.1  # in log time


def into_bins(points: Integers, cuts: Sequence[Integers]) -> tuple[Integers, Integers]:
    """The places of the bins that hold a row, by axis and bin, and the bin of each row."""
    binned = np.array([np.searchsorted(own, points[:, axis]) for axis, own in enumerate(cuts)])
    order = np.lexsort(binned[::-1])
    is_first = np.diff(binned[:, order], prepend=-1).any(axis=0)
    bin_of = np.empty(len(points), np.int64)
    bin_of[order] = is_first.cumsum() - 1
    return binned.take(order[is_first], axis=1), bin_of


class Bins:
    """The bins are the last axis of each array, along which numpy is quickest."""

    def __init__(
        self,
        points: Integers,
        cost: Floats,
        weight: Floats,
        cuts: Sequence[Integers],
        is_timed: NDArray[np.bool_],
    ) -> None:
        """`cost` is by row and label, and infinite where barred. `cuts` follows the axes of `points`."""
        self.places, bin_of = into_bins(points, cuts)

        def summed(columns: Floats) -> Floats:
            return np.array([np.bincount(bin_of, column) for column in columns.T])

        barred = np.isinf(cost)
        self.cost = np.round(summed(np.where(barred, 0, cost) * weight[:, None]) * UNIT).astype(np.int64)
        self.cost[summed(barred.astype(float)) > 0] = BARRED
        self.least_cost = self.cost.min(axis=0)
        self.guide = summed(np.column_stack([np.minimum(cost, 1), np.ones(len(cost))]) * weight[:, None])
        self.is_timed = np.bincount(bin_of, is_timed) > 0


class Region:
    """Some of the bins."""

    def __init__(self, bins: Bins, members: Integers) -> None:
        self._bins, self.members = bins, members
        self.totals: Integers = bins.cost.take(members, axis=1).sum(axis=1)  # by label
        self.least_cost = int(bins.least_cost[members].sum())  # if each bin had its best label
        self.is_timed = bool(bins.is_timed[members].any())

    def places_on(self, axis: int) -> Integers:
        return np.asarray(self._bins.places[axis][self.members])

    @cached_property
    def promising_cuts(self) -> list[tuple[int, int]]:
        """The most promising cut on each axis, best first, as (axis, last bin on the left).

        All axes are scored at once. Most regions are so small that numpy's calls cost more than its work.
        """
        places = self._bins.places.take(self.members, axis=1)
        axes = np.flatnonzero(places.min(axis=1) < places.max(axis=1))
        if not len(axes):
            return []
        width = int(places.max()) + 1
        slots = (places[axes] + width * np.arange(len(axes))[:, None]).ravel()
        guide = np.tile(self._bins.guide.take(self.members, axis=1), len(axes))
        by_place = np.array([np.bincount(slots, row, len(axes) * width) for row in guide])
        on_left = by_place.reshape(-1, len(axes), width).cumsum(axis=2)
        on_right = on_left[:, :, -1:] - on_left
        counts = np.bincount(slots, minlength=len(axes) * width).reshape(-1, width)
        is_cut = (counts > 0) & (counts.cumsum(axis=1) < len(self.members))
        scores = np.full(is_cut.shape, np.inf)
        scores[is_cut] = _unevenness(np.stack([on_left[:, is_cut], on_right[:, is_cut]], axis=1)).sum(axis=0)
        scores = scores.round(3)
        best_first = scores.min(axis=1).argsort(kind="stable")
        return list(zip(axes[best_first].tolist(), scores.argmin(axis=1)[best_first].tolist(), strict=True))


class Regions:
    """Makes each region only once, though cuts in another order lead to it again."""

    def __init__(self, bins: Bins) -> None:
        self._bins = bins
        self._by_members: dict[bytes, Region] = {}
        self._sides: dict[tuple[Region, int, int], tuple[Region, Region]] = {}
        self.whole = self._of(np.arange(len(bins.is_timed), dtype=np.int64))

    def _of(self, members: Integers) -> Region:
        if (key := members.tobytes()) not in self._by_members:
            self._by_members[key] = Region(self._bins, np.frombuffer(key, np.int64))
        return self._by_members[key]

    def sides(self, region: Region, axis: int, cut: int) -> tuple[Region, Region]:
        if (key := (region, axis, cut)) not in self._sides:
            on_left = region.places_on(axis) <= cut
            self._sides[key] = self._of(region.members[on_left]), self._of(region.members[~on_left])
        return self._sides[key]


def _unevenness(sums: Floats) -> Floats:
    """A soft least cost. The first axis has the cost of each label, and then the weight.

    The plain least cost gives no credit to a cut that pays only after a second one.
    """
    weight = sums[-1]
    mean = sums[:-1] / weight
    least = mean.min(axis=0)
    spread = np.exp((least - mean) / _SOFTNESS).sum(axis=0)
    return np.asarray(weight * (least - _SOFTNESS * np.log(spread)))
