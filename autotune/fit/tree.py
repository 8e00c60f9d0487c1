"""Growing a tree whose leaves lose the least time for their price. It cuts any axis, in any order.

A greedy tree places each cut before it knows what the cuts below will do. So once a tree is grown, each cut
is moved to where it best serves the two subtrees that it now has, and those are then grown again.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from autotune.core.axes import Axis
from autotune.core.boxes import Box
from autotune.core.spans import Span
from autotune.fit.dataset import Integers
from autotune.fit.regions import Bins, Region, Regions

_TRIES = (3, 2)  # how many cuts are followed to the end, at the root and below it; further down, one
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


def _labels_in(node: _Node) -> list[int]:
    return [node.label] if isinstance(node, _Leaf) else _labels_in(node.left) + _labels_in(node.right)


class Grower:
    """Grows a tree from these bins for any price of a leaf. Each further price takes less time."""

    def __init__(self, bins: Bins, cuts: Mapping[Axis, Integers], limits: Sequence[Box]) -> None:
        """`cuts` are those that made the bins. `limits` is by label."""
        self._axes, self._cuts, self._limits = list(cuts), list(cuts.values()), limits
        self._bins, self._regions = bins, Regions(bins)

    def cheapest(self, price: Integers, max_leaves: int) -> list[tuple[Box, int]]:
        """Each leaf's box and label, for a low sum of cost and the `price` of each leaf's label.

        A tree with more than `max_leaves` is of no use to the caller, and is not improved.
        """
        self._price, self._price_of_two = price, float(price.min() + np.median(price))
        self._grown: dict[tuple[Region, int], _Node] = {}
        whole = self._regions.whole
        tree = self._grow(whole, 0)
        for _ in range(_MAX_PASSES if len(_labels_in(tree)) <= max_leaves else 0):
            before, tree = tree.cost, self._improved(tree, whole)
            if tree.cost >= before:
                break
        return list(self._leaves(tree, whole, Box()))

    def _leaf(self, region: Region) -> _Leaf:
        totals = region.totals + (self._price if region.is_timed else self._price * _UNTIMED_PRICE)
        label = int(totals.argmin())
        return _Leaf(int(totals[label]), label)

    def _grow(self, region: Region, depth: int) -> _Node:
        depth = min(depth, len(_TRIES))
        if (key := (region, depth)) in self._grown:
            return self._grown[key]
        best: _Node = self._leaf(region)
        two_perfect_leaves = region.least_cost + self._price_of_two
        if best.cost > two_perfect_leaves:
            for axis, cut in region.promising_cuts[: _TRIES[depth] if depth < len(_TRIES) else 1]:
                left, right = (self._grow(side, depth + 1) for side in self._regions.sides(region, axis, cut))
                if left.cost + right.cost < best.cost:
                    best = _Split(left.cost + right.cost, axis, cut, left, right)
        return self._grown.setdefault(key, best)

    def _costs_under(self, node: _Node, members: Integers) -> Integers:
        """For each of these bins, what it would cost if it were sent down this subtree."""
        if isinstance(node, _Leaf):
            return np.asarray(self._bins.cost[node.label][members])
        costs, on_left = np.empty(len(members), np.int64), self._bins.places[node.axis][members] <= node.cut
        costs[on_left] = self._costs_under(node.left, members[on_left])
        costs[~on_left] = self._costs_under(node.right, members[~on_left])
        return costs

    def _best_cuts(self, node: _Split, region: Region) -> tuple[int, int]:
        """The first and the last of a run of cuts that serve its two subtrees best, near its own."""
        places, members = region.places_on(node.axis), region.members
        dearer_on_left = self._costs_under(node.left, members) - self._costs_under(node.right, members)
        by_place = np.zeros(len(self._cuts[node.axis]) + 1, np.int64)
        np.add.at(by_place, places, dearer_on_left)
        least, largest = int(places.min()), int(places.max())
        totals = by_place.cumsum()[least:largest]
        best = least + np.flatnonzero(totals == totals.min())
        runs = np.split(best, np.flatnonzero(np.diff(best) > 1) + 1)
        run = min(runs, key=lambda run: np.abs(run - node.cut).min())
        return int(run[0]), int(run[-1])

    def _improved(self, node: _Node, region: Region) -> _Node:
        """For this region, which need not be the one it was grown for. It never costs more than `node`."""
        anew = self._grow(region, 1)
        if isinstance(node, _Leaf):
            return anew
        if (places := region.places_on(node.axis)).min() == places.max():
            kept = self._improved(node.left if places[0] <= node.cut else node.right, region)
        else:
            cut = int(np.clip(node.cut, *self._best_cuts(node, region)))
            sides = self._regions.sides(region, node.axis, cut)
            left, right = map(self._improved, (node.left, node.right), sides)
            kept = _Split(left.cost + right.cost, node.axis, cut, left, right)
        return anew if anew.cost < kept.cost else kept

    def _placed(self, node: _Split, left: Region, right: Region) -> int:
        """Of the cuts that part the same bins, the one in the middle, within the limits of both sides."""
        axis = self._axes[node.axis]
        cuts = self._cuts[node.axis][left.places_on(node.axis).max() : right.places_on(node.axis).min()]
        if len(cuts) == 1:
            return int(cuts[0])
        is_allowed = np.ones(len(cuts), bool)
        for side, past in ((node.left, 0), (node.right, 1)):
            for label in sorted(set(_labels_in(side))):
                within = np.array([int(cut) + past in self._limits[label].span(axis) for cut in cuts])
                is_allowed &= within | (not (is_allowed & within).any())
        middle = math.sqrt(float(cuts[0]) * float(cuts[-1]))
        return int(min(cuts[is_allowed], key=lambda cut: abs(math.log((cut + 0.5) / (middle + 0.5)))))

    def _leaves(self, node: _Node, region: Region, box: Box) -> Iterator[tuple[Box, int]]:
        if isinstance(node, _Leaf):
            yield box, node.label
            return
        axis = self._axes[node.axis]
        span, (left, right) = box.span(axis), self._regions.sides(region, node.axis, node.cut)
        end = self._placed(node, left, right)
        yield from self._leaves(node.left, left, box.with_span(axis, Span(span.low, end)))
        yield from self._leaves(node.right, right, box.with_span(axis, Span(end + 1, span.high)))
