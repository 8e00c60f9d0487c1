"""The best one rule, the best two, and so on (docs/method.md).

A tree spends its cuts from the top down, so a small one wastes most of them. Here each rule is a free box.
A new one may take ground from the others, and then every edge moves to where it saves most.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from autotune.core.axes import Axis
from autotune.core.boxes import Box
from autotune.core.spans import Span
from autotune.fit.dataset import Floats, Integers
from autotune.fit.regions import BARRED, UNIT, into_bins

_WALL = -2 * BARRED  # as the saving in a bin that another rule holds
_STARTS = 3  # for each label
_POLISHED = 4  # of the candidates for one more rule
_MAX_PASSES = 6

Mask = NDArray[np.bool_]
_Edges = tuple[tuple[int, int], ...]  # on each axis, the first and the last bin


@dataclass(frozen=True)
class _Rule:
    edges: _Edges
    label: int


def _meet(one: _Edges, other: _Edges, but: int = -1) -> bool:
    return all(
        axis == but or (low <= last and first <= high)
        for axis, ((low, high), (first, last)) in enumerate(zip(one, other, strict=True))
    )


def _with(edges: _Edges, axis: int, low: int, high: int) -> _Edges:
    return (*edges[:axis], (low, high), *edges[axis + 1 :])


def _best_run(savings: Integers) -> tuple[int, int]:
    """The shortest run of bins with the largest sum."""
    sums = np.concatenate([[0], savings.cumsum()])
    last = int((sums[1:] - np.minimum.accumulate(sums[:-1])).argmax())
    return last - int(sums[last::-1].argmin()), last


class FewRules:
    def __init__(
        self,
        points: Integers,
        cost: Floats,
        cuts: Mapping[Axis, Integers],
        otherwise: int,
        keep_out: Sequence[Sequence[Box]],
    ) -> None:
        """`cost` is weighted, by row and label, and infinite where barred. `keep_out` is by label."""
        kept = [index for index, own in enumerate(cuts.values()) if len(own)]
        self._cuts = {axis: own for axis, own in cuts.items() if len(own)}
        places, bin_of = into_bins(points, list(cuts.values()))
        self._places = places[kept]
        summed = np.column_stack([np.bincount(bin_of, column) for column in cost.T])
        self._cost = np.round(np.minimum(summed * UNIT, BARRED)).astype(np.int64).T
        self._otherwise = otherwise
        self._whole: _Edges = tuple((0, len(own)) for own in self._cuts.values())
        self._keep_out = [[self._edges_around(box) for box in boxes] for boxes in keep_out]

    def _edges_around(self, box: Box) -> _Edges:
        spans = ((own, box.span(axis)) for axis, own in self._cuts.items())
        return tuple(
            (int(own.searchsorted(s.low)), len(own) if s.high is None else int(own.searchsorted(s.high)))
            for own, s in spans
        )

    def _inside(self, edges: _Edges, but: int = -1) -> Mask:
        inside = np.ones(self._places.shape[1], bool)
        for axis, (low, high) in enumerate(edges):
            if axis != but and (low, high) != self._whole[axis]:
                inside &= (self._places[axis] >= low) & (self._places[axis] <= high)
        return inside

    def _costs_under(self, rules: Sequence[_Rule]) -> Integers:
        costs = self._cost[self._otherwise]
        for rule in rules:
            costs = np.where(self._inside(rule.edges), self._cost[rule.label], costs)
        return np.asarray(costs)

    def _total(self, rules: Sequence[_Rule]) -> int:
        return int(self._costs_under(rules).sum())

    def _savings(self, costs: Integers, label: int) -> Floats:
        return np.asarray(costs - self._cost[label], dtype=float)

    def _climbed(self, rule: _Rule, savings: Floats, others: Sequence[_Rule]) -> _Rule:
        """Each axis in turn gets its best span, which stops short of the others. Empty bins are taken too."""
        edges, walls = rule.edges, [*(other.edges for other in others), *self._keep_out[rule.label]]
        for _ in range(_MAX_PASSES):
            before = edges
            for axis, (_, last) in enumerate(self._whole):
                rows = self._inside(edges, but=axis)
                by_bin = np.bincount(self._places[axis][rows], savings[rows], last + 1)
                by_bin = by_bin.clip(min=-BARRED).astype(np.int64)
                for wall in (wall for wall in walls if _meet(wall, edges, but=axis)):
                    by_bin[wall[axis][0] : wall[axis][1] + 1] = _WALL
                edges = _with(edges, axis, *_widened(by_bin, *_best_run(by_bin)))
            if edges == before:
                break
        return _Rule(edges, rule.label)

    def _new_rules(self, rules: Sequence[_Rule]) -> Iterator[_Rule]:
        """Each grows from a bin in which its label saves much. It may overlap the others."""
        costs = self._costs_under(rules)
        for label in (label for label in range(len(self._cost)) if label != self._otherwise):
            savings = self._savings(costs, label)
            left = savings.copy()
            for start in range(_STARTS):
                if left.max() <= 0:
                    break
                seed = [int(place) for place in self._places[:, left.argmax()]]
                # One bin may be alone on its lines, so some starts take in its neighbours.
                reach = [start * last // 8 for _, last in self._whole]
                near = tuple((place - own, place + own) for place, own in zip(seed, reach, strict=True))
                for edges in dict.fromkeys([tuple((place, place) for place in seed), near]):
                    yield (rule := self._climbed(_Rule(edges, label), savings, ()))
                    left[self._inside(rule.edges)] = 0

    def _beside(self, rule: _Rule, new: _Rule) -> _Rule | None:
        """The best part of a rule that lies to one side of the new one."""
        if not _meet(rule.edges, new.edges):
            return rule
        parts = [
            replace(rule, edges=_with(rule.edges, axis, *span))
            for axis, ((low, high), (first, last)) in enumerate(zip(rule.edges, new.edges, strict=True))
            for span in ((low, first - 1), (last + 1, high))
            if span[0] <= span[1]
        ]
        return min(parts, key=lambda part: self._total([part]), default=None)

    def _polished(self, rules: list[_Rule]) -> list[_Rule]:
        for _ in range(_MAX_PASSES):
            before = rules.copy()
            for index, rule in enumerate(rules):
                savings = self._savings(self._cost[self._otherwise], rule.label)
                rules[index] = self._climbed(rule, savings, [*rules[:index], *rules[index + 1 :]])
            if rules == before:
                break
        return rules

    def _is_sound(self, rules: Sequence[_Rule]) -> bool:
        return not any(
            any(_meet(rule.edges, wall) for wall in self._keep_out[rule.label])
            or any(_meet(rule.edges, other.edges) for other in rules[:index])
            for index, rule in enumerate(rules)
        )

    def _with_one_more(self, rules: list[_Rule]) -> list[_Rule]:
        candidates = []
        for new in dict.fromkeys(self._new_rules(rules)):
            candidates.append([*filter(None, (self._beside(rule, new) for rule in rules)), new])
            if any(_meet(rule.edges, new.edges) for rule in rules):
                savings = self._savings(self._cost[self._otherwise], new.label)
                candidates.append([*rules, self._climbed(new, savings, rules)])
        best = sorted(filter(self._is_sound, candidates), key=self._total)[:_POLISHED]
        return min(filter(self._is_sound, map(self._polished, best)), key=self._total, default=rules)

    def _box(self, edges: _Edges) -> Box:
        return Box.of(
            {
                axis: Span(
                    int(own[low - 1]) + 1 if low else axis.whole.low,
                    int(own[high]) if high < len(own) else axis.whole.high,
                )
                for (axis, own), (low, high) in zip(self._cuts.items(), edges, strict=True)
            }
        )

    def ladder(self, most: int, price: float) -> list[list[tuple[Box, int]]]:
        """Boxes and labels for 0, 1, 2 rules and so on, for as long as one more saves its price."""
        steps: list[list[_Rule]] = [[]]
        while True:
            rules = steps[-1]
            more = self._with_one_more(rules)
            if len(more) > most or self._total(rules) - self._total(more) < math.ceil(price * UNIT):
                return [[(self._box(rule.edges), rule.label) for rule in step] for step in steps]
            # A new rule may swallow old ones, and is then the better answer for a smaller number too.
            steps[len(more) :] = [more]


def _widened(by_bin: Integers, first: int, last: int) -> tuple[int, int]:
    """Nothing is known of an empty bin. An edge goes halfway to the next full one, or else to the end."""
    (full,) = by_bin.nonzero()
    below, above = full[full < first], full[full > last]

    def share(gap: int, beyond: int) -> int:
        return gap if by_bin[beyond] == _WALL else gap // 2

    return (
        first - share(first - int(below[-1]) - 1, below[-1]) if len(below) else 0,
        last + share(int(above[0]) - last - 1, above[0]) if len(above) else len(by_bin) - 1,
    )
