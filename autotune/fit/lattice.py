"""Rows summed into a lattice of n by batch, so that the search for rules costs the same for any row count."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from autotune.core.boxes import Box
from autotune.core.spans import Span
from autotune.fit.dataset import Floats, Integers, nearest

MAX_BINS = (64, 40)  # n, batch
UNIT = 10_000  # costs are whole numbers, so that sums and ties come out alike on every machine
BARRED = 10**14


def midpoint(low: int, high: int) -> int:
    """The least value on the upper side of a cut at the geometric midpoint."""
    return math.isqrt(low * high) + 1


def _edges(values: Integers, limits: Sequence[Span], most: int) -> Integers:
    """The least value of each bin. Values that few rows have are the first to share a bin."""
    distinct, counts = np.unique(values, return_counts=True)
    starts = np.unique(
        np.linspace(0, len(distinct) - 1, min(len(distinct), 4 * most)).round().astype(np.int64)
    )
    counts = np.add.reduceat(counts, starts)
    places = np.round(np.log(distinct) * 1000).astype(np.int64)
    while len(starts) > most:
        gap = int(np.argmin(np.minimum(counts[:-1], counts[1:]) * (np.diff(places[starts]) + 50)))
        counts[gap] += counts[gap + 1]
        starts, counts = np.delete(starts, gap + 1), np.delete(counts, gap + 1)
    cuts = {midpoint(int(distinct[start - 1]), int(distinct[start])) for start in starts[1:]}
    cuts |= {span.low for span in limits} | {span.high + 1 for span in limits if span.high is not None}
    return np.array([1, *sorted(cut for cut in cuts if distinct[0] < cut <= distinct[-1])], dtype=np.int64)


@dataclass(frozen=True)
class Lattice:
    n_edges: Integers
    batch_edges: Integers
    cost: Integers  # by n bin, batch bin and label


def build(sizes: Integers, cost: Floats, weight: Floats, limits: Sequence[Box], spread: float) -> Lattice:
    """`cost` has a row for each of `sizes` and a column for each of `limits`; it is infinite where barred.

    Timings crowd around boundaries, and a narrow band of n has none at most batches. So each empty cell
    takes the costs of the nearest full one, by its area. `spread` weighs all the area against all the rows.
    """
    spans = [box.n for box in limits], [box.batch for box in limits]
    edges = [_edges(sizes[:, axis], spans[axis], MAX_BINS[axis]) for axis in (0, 1)]
    shape = len(edges[0]), len(edges[1])
    bins = [np.searchsorted(edges[axis], sizes[:, axis], side="right") - 1 for axis in (0, 1)]
    cell = bins[0] * shape[1] + bins[1]

    def summed(columns: Floats) -> Floats:
        total = np.zeros((shape[0] * shape[1], columns.shape[1]))
        np.add.at(total, cell, columns)
        return total

    barred = np.isinf(cost)
    total = summed(np.where(barred, cost[~barred].max(), cost) * weight[:, None])
    mass = summed(weight[:, None])
    full = mass[:, 0] > 0
    logs = np.log(sizes)

    lows = [np.maximum(edges[axis], sizes[:, axis].min()) for axis in (0, 1)]
    highs = [np.append(edges[axis][1:] - 1, sizes[:, axis].max()) for axis in (0, 1)]
    middles = np.meshgrid(*(np.log(lows[a] * highs[a].astype(float)) / 2 for a in (0, 1)), indexing="ij")
    centres = np.column_stack([middle.ravel() for middle in middles])
    area = np.outer(*(np.log((highs[a] + 1) / lows[a]) for a in (0, 1))).ravel()
    for power in (2, 3):  # no area beyond the largest n²·batch and n³·batch
        area[centres @ [power, 1] > (logs @ [power, 1]).max() + 1e-9] = 0
    within = [np.array([[int(low) in span for span in spans[a]] for low in lows[a]]) for a in (0, 1)]
    allowed = (within[0][:, None] & within[1][None]).reshape(len(area), -1)
    places, means = summed(logs * weight[:, None])[full] / mass[full], total[full] / mass[full]
    # Across a limit the regrets are against other rivals, and the route that ends there would look hopeless.
    sides = np.unique(allowed, axis=0, return_inverse=True)[1].ravel()
    for side in np.unique(sides[~full & (area > 0)]):
        empty = ~full & (area > 0) & (sides == side)
        alike = sides[full] == side
        alike |= ~alike.any()
        share = spread * weight.sum() * area[empty] / area.sum()
        total[empty] = means[alike][nearest(places[alike], centres[empty])] * share[:, None]

    lattice = np.round(total * UNIT).astype(np.int64)
    lattice[(summed(barred.astype(float)) > 0) | ~allowed] = BARRED
    return Lattice(edges[0], edges[1], lattice.reshape(*shape, -1))
