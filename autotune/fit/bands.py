"""The tree: bands of n, each cut by batch into leaves. Exact on a lattice, then fitted to the rows."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from autotune.core.boxes import Box
from autotune.core.spans import Span
from autotune.fit.dataset import Floats, Integers
from autotune.fit.lattice import Lattice, midpoint

_REACH = 1.15  # how far, as a factor, the rows may move a cut from where the lattice put it
_UNBOUNDED = 2**62


@dataclass(frozen=True)
class Band:
    n_low: int
    batch_lows: tuple[int, ...]
    labels: tuple[int, ...]

    def label_at(self, batches: Integers) -> Integers:
        return np.asarray(self.labels, dtype=np.int64)[
            np.searchsorted(self.batch_lows, batches, side="right") - 1
        ]


def spans(lows: Sequence[int]) -> list[Span]:
    return [Span(low, high) for low, high in zip(lows, [*(low - 1 for low in lows[1:]), None], strict=True)]


def leaves(bands: Sequence[Band]) -> list[tuple[Box, int]]:
    return [
        (Box(n, batch), label)
        for band, n in zip(bands, spans([band.n_low for band in bands]), strict=True)
        for batch, label in zip(spans(band.batch_lows), band.labels, strict=True)
    ]


def _leaves(cost: Integers, price: Integers) -> tuple[list[int], list[int]]:
    """The cheapest cutting of one band (Viterbi): the first bin and the label of each leaf."""
    totals = [price + cost[0]]
    for row in cost[1:]:
        totals.append(np.minimum(totals[-1], totals[-1].min() + price) + row)
    starts, labels = [], [int(totals[-1].argmin())]
    for index in range(len(cost) - 1, 0, -1):
        before = totals[index - 1]
        if before[labels[-1]] > before.min() + price[labels[-1]]:
            starts.append(index)
            labels.append(int(before.argmin()))
    return [0, *reversed(starts)], labels[::-1]


def cheapest(lattice: Lattice, price: Integers) -> list[Band]:
    """The tree with the least cost plus the `price` of each leaf's label, by dynamic programming."""
    bins = len(lattice.n_edges)
    running = np.concatenate([np.zeros_like(lattice.cost[:1]), lattice.cost.cumsum(axis=0)])
    first, last = np.triu_indices(bins + 1, 1)
    # Every possible band at once: by label and band, the least cost of the batch bins so far.
    totals = np.repeat(price[:, None], len(first), axis=1)
    for column in np.ascontiguousarray(running.transpose(1, 2, 0)):
        np.minimum(totals, totals.min(axis=0) + price[:, None], out=totals)
        totals += column.take(last, axis=1)
        totals -= column.take(first, axis=1)
    band_cost = np.zeros((bins + 1, bins + 1), dtype=np.int64)
    band_cost[first, last] = totals.min(axis=0)

    best, start_of = np.zeros(bins + 1, dtype=np.int64), [0] * (bins + 1)
    for end in range(1, bins + 1):
        options = best[:end] + band_cost[:end, end]
        start_of[end] = int(options.argmin())
        best[end] = options[start_of[end]]
    bands, end = [], bins
    while end:
        start = start_of[end]
        starts, labels = _leaves(running[end] - running[start], price)
        bands.append(
            Band(int(lattice.n_edges[start]), tuple(map(int, lattice.batch_edges[starts])), tuple(labels))
        )
        end = start
    return bands[::-1]


def _best_cut(values: Integers, gain_if_left: Floats, current: int, allowed: Span) -> int:
    """The best cut near `current`, at the geometric midpoint of the two rows that it parts."""
    if not len(values):
        return current
    distinct, position = np.unique(values, return_inverse=True)
    gains = np.concatenate([[0], np.bincount(position, gain_if_left).cumsum()]).round(4)
    # Cutting anywhere from lows[k] to highs[k] puts the first k values on the left.
    lows = np.maximum(np.concatenate([[1], distinct + 1]), allowed.low)
    highs = np.minimum(np.append(distinct, _UNBOUNDED), allowed.high or _UNBOUNDED)
    near = np.flatnonzero((lows <= highs) & (lows <= current * _REACH) & (highs >= current / _REACH))
    if not len(near):
        return current
    k = max(near, key=lambda k: (gains[k], lows[k] <= current <= highs[k]))
    wanted = midpoint(int(distinct[k - 1]), int(distinct[k])) if 0 < k < len(distinct) else current
    return int(np.clip(wanted, lows[k], highs[k]))


def _allowed(region: Span, left: Sequence[Span], right: Sequence[Span]) -> Span:
    """Where a cut through `region` may go, so that the routes on each side stay within their limits."""
    allowed = Span(region.low + 1, region.high)
    for span in left:
        allowed &= Span(1, None if span.high is None else span.high + 1)
    for span in right:
        allowed &= Span(span.low)
    return allowed


def inside(values: Integers, span: Span) -> NDArray[np.bool_]:
    return (values >= span.low) & (values <= (_UNBOUNDED if span.high is None else span.high))


def polish(bands: Sequence[Band], sizes: Integers, cost: Floats, limits: Sequence[Box]) -> list[Band]:
    """Place each cut by the rows themselves, which a lattice only bins. `cost` is by row and label."""
    bands = list(bands)
    n, batch = sizes.T
    for index in range(1, len(bands)):
        left, right = bands[index - 1], bands[index]
        region = Span(left.n_low, spans([band.n_low for band in bands])[index].high)
        rows = np.flatnonzero(inside(n, region))
        rows = rows[left.label_at(batch[rows]) != right.label_at(batch[rows])]
        gain = cost[rows, right.label_at(batch[rows])] - cost[rows, left.label_at(batch[rows])]
        allowed = _allowed(region, *([limits[label].n for label in side.labels] for side in (left, right)))
        bands[index] = replace(right, n_low=_best_cut(n[rows], gain, right.n_low, allowed))
    for index, n_span in enumerate(spans([band.n_low for band in bands])):
        in_band = np.flatnonzero(inside(n, n_span))
        lows, labels = list(bands[index].batch_lows), bands[index].labels
        for leaf in range(1, len(lows)):
            region = Span(lows[leaf - 1], spans(lows)[leaf].high)
            rows = in_band[inside(batch[in_band], region)]
            gain = cost[rows, labels[leaf]] - cost[rows, labels[leaf - 1]]
            allowed = _allowed(region, [limits[labels[leaf - 1]].batch], [limits[labels[leaf]].batch])
            lows[leaf] = _best_cut(batch[rows], gain, lows[leaf], allowed)
        bands[index] = replace(bands[index], batch_lows=tuple(lows))
    return bands
