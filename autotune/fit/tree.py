"""Growing a tree whose leaves lose the least time for their price. It cuts any axis, in any order.

A greedy tree places each cut before it knows what the cuts below will do. So once a tree is grown, each cut
is moved to where it best serves the two subtrees that it now has, and those are then grown again.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from autotune.core.axes import Axis
from autotune.core.boxes import Box
from autotune.core.spans import Span
from autotune.fit.dataset import Floats, Integers

UNIT = 10_000  # costs are whole numbers, so that sums and ties come out alike on every machine
BARRED = 10**13
_TRIES = (3, 2)  # how many cuts are followed to the end, at the root and below it; further down, one
_SOFTNESS = 0.1  # in log time
_MAX_PASSES = 3
_UNTIMED_PRICE = 5  # times the usual one, for a leaf that rests on estimates alone


@dataclass(frozen=True)
class _Leaf:
    cost: int  # with its price
    label: int


@dataclass(frozen=True)
class _Split:
    cost: int
    axis: int
    cut: int  # the last bin on the left
    left: _Node
    right: _Node


_Node = _Leaf | _Split


def _unevenness(sums: Floats) -> Floats:
    """A soft least cost for each row of (cost by label, weight).

    The plain least cost gives no credit to a cut that pays only after a second one.
    """
    weight = sums[:, -1]
    mean = sums[:, :-1] / weight[:, None]
    least = mean.min(axis=1)
    spread = np.exp((least[:, None] - mean) / _SOFTNESS).sum(axis=1)
    return np.asarray(weight * (least - _SOFTNESS * np.log(spread)))


def _labels_in(node: _Node) -> list[int]:
    return [node.label] if isinstance(node, _Leaf) else _labels_in(node.left) + _labels_in(node.right)


class Grower:
    """Rows summed into bins, from which a tree is grown for any price of a leaf.

    Throughout, `bins` are indices of the bins that reach a node.
    """

    def __init__(
        self,
        points: Integers,
        cost: Floats,
        weight: Floats,
        cuts: Mapping[Axis, Integers],
        limits: Sequence[Box],
        is_timed: NDArray[np.bool_],
    ) -> None:
        """`cost` is by row and label, and infinite where barred. `cuts` follows the axes of `points`."""
        self._axes, self._cuts, self._limits = list(cuts), list(cuts.values()), limits
        binned = np.column_stack(
            [np.searchsorted(own, points[:, axis]) for axis, own in enumerate(self._cuts)]
        )
        self._places, bin_of = np.unique(binned, axis=0, return_inverse=True)

        def summed(columns: Floats) -> Floats:
            return np.column_stack([np.bincount(bin_of.ravel(), column) for column in columns.T])

        barred = np.isinf(cost)
        self._cost = np.round(summed(np.where(barred, 0, cost) * weight[:, None]) * UNIT).astype(np.int64)
        self._cost[summed(barred.astype(float)) > 0] = BARRED
        self._guide = summed(np.column_stack([np.minimum(cost, 1), np.ones(len(cost))]) * weight[:, None])
        self._is_timed = np.bincount(bin_of.ravel(), is_timed) > 0
        self._known_cuts: dict[bytes, list[tuple[float, int, int]]] = {}

    def cheapest(self, price: Integers, max_leaves: int) -> list[tuple[Box, int]]:
        """Each leaf's box and label, for a low sum of cost and the `price` of each leaf's label.

        A tree with more than `max_leaves` is of no use to the caller, and is not improved.
        """
        self._price, self._typical_price = price, np.median(price)
        self._grown: dict[tuple[bytes, int], _Node] = {}
        bins = np.arange(len(self._places))
        tree = self._grow(bins, 0)
        for _ in range(_MAX_PASSES if len(_labels_in(tree)) <= max_leaves else 0):
            before, tree = tree.cost, self._improved(tree, bins)
            if tree.cost >= before:
                break
        return list(self._leaves(tree, bins, Box()))

    def _sides(self, bins: Integers, axis: int, cut: int) -> tuple[Integers, Integers]:
        on_left = self._places[bins, axis] <= cut
        return bins[on_left], bins[~on_left]

    def _leaf(self, bins: Integers) -> _Leaf:
        price = self._price * (1 if self._is_timed[bins].any() else _UNTIMED_PRICE)
        totals = self._cost[bins].sum(axis=0) + price
        return _Leaf(int(totals.min()), int(totals.argmin()))

    def _promising_cuts(self, bins: Integers) -> list[tuple[float, int, int]]:
        """The most promising cut on each axis, best first, as (score, axis, last bin on the left)."""
        if (key := bins.tobytes()) in self._known_cuts:  # cuts in another order lead to the same box
            return self._known_cuts[key]
        guide, found = self._guide[bins], []
        for axis in (axis for axis, cuts in enumerate(self._cuts) if len(cuts)):
            places = self._places[bins, axis]
            order = np.argsort(places, kind="stable")
            last = (places[order[1:]] != places[order[:-1]]).nonzero()[0]
            if len(last):
                running = guide[order].cumsum(axis=0)
                sides = _unevenness(np.concatenate([running[last], running[-1] - running[last]]))
                scores = (sides[: len(last)] + sides[len(last) :]).round(3)
                found.append((scores.min(), axis, int(places[order[last[scores.argmin()]]])))
        return self._known_cuts.setdefault(key, sorted(found))

    def _grow(self, bins: Integers, depth: int) -> _Node:
        depth = min(depth, len(_TRIES))
        if (key := (bins.tobytes(), depth)) in self._grown:
            return self._grown[key]
        best: _Node = self._leaf(bins)
        two_perfect_leaves = self._cost[bins].min(axis=1).sum() + self._price.min() + self._typical_price
        if best.cost > two_perfect_leaves:
            for _, axis, cut in self._promising_cuts(bins)[: _TRIES[depth] if depth < len(_TRIES) else 1]:
                left, right = (self._grow(side, depth + 1) for side in self._sides(bins, axis, cut))
                if left.cost + right.cost < best.cost:
                    best = _Split(left.cost + right.cost, axis, cut, left, right)
        return self._grown.setdefault(key, best)

    def _costs_under(self, node: _Node, bins: Integers) -> Integers:
        """For each bin, what it would cost if it were sent down this subtree."""
        if isinstance(node, _Leaf):
            return np.asarray(self._cost[bins, node.label])
        costs, on_left = np.empty(len(bins), np.int64), self._places[bins, node.axis] <= node.cut
        costs[on_left] = self._costs_under(node.left, bins[on_left])
        costs[~on_left] = self._costs_under(node.right, bins[~on_left])
        return costs

    def _best_cuts(self, node: _Split, bins: Integers) -> tuple[int, int]:
        """The first and the last of a run of cuts that serve its two subtrees best, near its own."""
        places = self._places[bins, node.axis]
        dearer_on_left = self._costs_under(node.left, bins) - self._costs_under(node.right, bins)
        by_place = np.zeros(len(self._cuts[node.axis]) + 1, np.int64)
        np.add.at(by_place, places, dearer_on_left)
        least, largest = int(places.min()), int(places.max())
        totals = by_place.cumsum()[least:largest]
        best = least + np.flatnonzero(totals == totals.min())
        runs = np.split(best, np.flatnonzero(np.diff(best) > 1) + 1)
        run = min(runs, key=lambda run: np.abs(run - node.cut).min())
        return int(run[0]), int(run[-1])

    def _improved(self, node: _Node, bins: Integers) -> _Node:
        """For these bins, which need not be those that it was grown for. It never costs more than `node`."""
        anew = self._grow(bins, 1)
        if isinstance(node, _Leaf):
            return anew
        if (places := self._places[bins, node.axis]).min() == places.max():
            kept = self._improved(node.left if places[0] <= node.cut else node.right, bins)
        else:
            cut = int(np.clip(node.cut, *self._best_cuts(node, bins)))
            left, right = map(self._improved, (node.left, node.right), self._sides(bins, node.axis, cut))
            kept = _Split(left.cost + right.cost, node.axis, cut, left, right)
        return anew if anew.cost < kept.cost else kept

    def _placed(self, node: _Split, bins: Integers) -> int:
        """Of the cuts that part the same bins, the one in the middle, within the limits of both sides."""
        axis, (left, right) = self._axes[node.axis], self._sides(bins, node.axis, node.cut)
        cuts = self._cuts[node.axis][
            self._places[left, node.axis].max() : self._places[right, node.axis].min()
        ]
        if len(cuts) == 1:
            return int(cuts[0])
        is_allowed = np.ones(len(cuts), bool)
        for side, past in ((node.left, 0), (node.right, 1)):
            for label in sorted(set(_labels_in(side))):
                within = np.array([int(cut) + past in self._limits[label].span(axis) for cut in cuts])
                is_allowed &= within | (not (is_allowed & within).any())
        middle = math.sqrt(float(cuts[0]) * float(cuts[-1]))
        return int(min(cuts[is_allowed], key=lambda cut: abs(math.log((cut + 0.5) / (middle + 0.5)))))

    def _leaves(self, node: _Node, bins: Integers, box: Box) -> Iterator[tuple[Box, int]]:
        if isinstance(node, _Leaf):
            yield box, node.label
            return
        axis = self._axes[node.axis]
        span = box.span(axis)
        end, (left, right) = self._placed(node, bins), self._sides(bins, node.axis, node.cut)
        yield from self._leaves(node.left, left, box.with_span(axis, Span(span.low, end)))
        yield from self._leaves(node.right, right, box.with_span(axis, Span(end + 1, span.high)))
