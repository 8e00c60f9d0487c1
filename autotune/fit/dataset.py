"""Shapes as arrays: a row for each shape and state, and the log regret of every route on it."""

from __future__ import annotations

import math
import zlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import KDTree

from autotune.analysis.timings import Shape, ignores_state
from autotune.core.axes import Axis
from autotune.core.boxes import Box
from autotune.core.names import ANY, STATES
from autotune.fit.flips import Flip, confirmed_flips
from autotune.fit.tasks import ENOUGH_SHAPES, FitTask
from autotune.ops.registry import timed_route

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]

STATE_COLUMN = 2
WORST_REGRET = 3.0  # in logs: 20 times. A larger miss teaches the fit nothing more
UNKNOWN_REGRET = 0.05  # on top of the nearest timed shape's, so that a guess never beats a timing
DISTURBED_WEIGHT = 0.25


@dataclass(frozen=True)
class Dataset:
    X: Integers  # the task's columns, and after n and batch the state: 0 for fast, and in the next row 1
    regret: Floats  # a column a route; infinite where it must not be chosen
    own_regret: Floats  # as timed in the row's own state; NaN where it was not
    weight: Floats
    flips: tuple[tuple[int, Flip], ...] = ()  # each with its first row

    def rows(self, keep: NDArray[np.bool_]) -> Dataset:
        position = keep.cumsum() - 1
        flips = tuple((int(position[row]), flip) for row, flip in self.flips if keep[row])
        return Dataset(self.X[keep], self.regret[keep], self.own_regret[keep], self.weight[keep], flips)

    def regret_of(self, columns: Integers) -> Floats:
        """A column past the last stands for abstaining."""
        padded = np.column_stack([self.regret, np.full(len(self.X), np.inf)])
        return np.asarray(padded[np.arange(len(self.X)), columns].clip(max=WORST_REGRET))


def in_both_states(points: Integers) -> Integers:
    return np.insert(np.repeat(points, 2, axis=0), 2, np.tile([0, 1], len(points)), axis=1)


def points(X: Integers, width: int = 0) -> Integers:
    """The rows without the state. X may end after the state, and is then filled with zeros to this width."""
    return np.delete(np.pad(X, ((0, 0), (0, max(0, width + 1 - X.shape[1])))), STATE_COLUMN, axis=1)


def inside(points: Integers, box: Box, columns: Sequence[Axis]) -> NDArray[np.bool_]:
    found = np.ones(len(points), dtype=bool)
    for axis, span in box.bounds.items():
        codes = points[:, columns.index(axis)]
        found &= (codes >= span.low) & (span.high is None or codes <= span.high)
    return found


def nearest(known: Floats, wanted: Floats) -> Integers:
    """For each wanted place, the index of the nearest known one."""
    # The nudge settles ties, which a regular grid is full of, the same way on every machine.
    nudge = np.pad([1e-6, 3.7e-6, 2.3e-6], (0, known.shape[1] - 3))
    return np.asarray(KDTree(known).query(wanted - nudge)[1], dtype=np.int64)


def folds_of(shapes: Sequence[tuple[int, int]], count: int, seed: int) -> list[int]:
    """A fold for each item. All items of one (n, batch) share theirs, whatever the state or machine."""
    order = sorted(set(shapes), key=lambda shape: (zlib.crc32(f"{seed} {shape}".encode()), shape))
    fold = {shape: index % count for index, shape in enumerate(order)}
    return [fold[shape] for shape in shapes]


def _measured_regret(task: FitTask, shapes: Sequence[Shape]) -> Floats:
    """By shape, state and route; NaN where there is no timing."""
    regret = np.full((len(shapes), len(STATES), len(task.routes)), np.nan)
    for index, shape in enumerate(shapes):
        for row, state in enumerate(STATES):
            times = shape.among(ANY if ANY in shape.times else state, task.routes)
            best = min(times.values(), default=1.0)
            regret[index, row] = [math.log(times[r] / best) if r in times else np.nan for r in task.routes]
    return regret.clip(max=WORST_REGRET)


def build(task: FitTask, shapes: Sequence[Shape]) -> Dataset:
    timed_at = np.array([shape.problem.point(task.columns) for shape in shapes], dtype=np.int64)
    places = np.array([shape.problem.place(task.columns) for shape in shapes])
    measured = _measured_regret(task, shapes)
    timed = ~np.isnan(measured)
    flips = confirmed_flips(task, shapes)
    position = {id(shape): index for index, shape in enumerate(shapes)}
    flipped = [position[id(flip.shape)] for flip in flips]

    # Unless a difference is confirmed, both states get the mean: no rule can gain by telling them apart.
    with np.errstate(invalid="ignore"):
        mean = np.nansum(measured, axis=1, keepdims=True) / timed.sum(axis=1, keepdims=True)
    own = timed & np.isin(np.arange(len(shapes)), flipped)[:, None, None]
    regret: Floats = np.where(own, measured, mean)

    for column, route in enumerate(task.routes):
        known = timed[:, :, column].any(axis=1)
        if not known.any():
            regret[:, :, column] = np.inf
            continue
        neighbours = nearest(places[known], places[~known])
        regret[~known, :, column] = regret[known, :, column][neighbours] + UNKNOWN_REGRET
        limits = task.limits[route]
        barred = [
            route in s.unusable
            or route in s.ineligible
            or s.problem not in limits
            or (not was_timed and timed_route(task.op, route).is_too_slow_to_time(s.problem))
            for s, was_timed in zip(shapes, np.asarray(known), strict=True)
        ]
        regret[barred, :, column] = np.inf
        # Where other routes were timed in a state and this one never was, nothing is known of it there.
        if not ignores_state(task.op, route):
            regret[:, timed.any(axis=(0, 2)) & ~timed[:, :, column].any(axis=0), column] = np.inf

    # Each machine counts the same, however many shapes it timed, unless those are only a few.
    counts = Counter(shape.machine for shape in shapes)
    shares = {machine: min(count / ENOUGH_SHAPES, 1.0) for machine, count in counts.items()}
    total = sum(shares.values())
    weight = [len(shapes) / (total / shares[s.machine]) / counts[s.machine] for s in shapes]
    trust = np.array([DISTURBED_WEIGHT if shape.disturbed else 1.0 for shape in shapes])
    return Dataset(
        X=in_both_states(timed_at),
        regret=np.round(regret.reshape(2 * len(shapes), -1), 5),
        own_regret=np.round(measured.reshape(2 * len(shapes), -1), 5),
        weight=np.repeat(weight * trust / trust.mean(), 2),
        flips=tuple((2 * index, flip) for index, flip in zip(flipped, flips, strict=True)),
    )
