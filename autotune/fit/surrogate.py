"""Estimated regrets for the space between the timed shapes.

A few hundred shapes cannot place cuts on five axes. A forest that also sees the other dtypes' timings can,
so the tree learns from its estimates. They guide the fit only: every figure comes from timings.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from itertools import product

import numpy as np
from sklearn.ensemble import ExtraTreesRegressor

from autotune.core.axes import BATCH, SAME_AS_N, Axis, N, Option, Size
from autotune.core.names import DTYPES, REAL_DTYPES, STATES, THRESHOLDS
from autotune.core.problem import Problem
from autotune.core.spans import Span
from autotune.core.table import Range
from autotune.fit import dataset
from autotune.fit.cuts import at_round_values
from autotune.fit.dataset import Dataset, Floats, Integers
from autotune.fit.tasks import FitTask
from autotune.ops.registry import timed_route

_Bin = tuple[int, int, float]

_TREES = 40
_MAX_ROWS = 20_000  # for the forest; more are thinned evenly
# In logs. Past it a route is simply out, and how far should not shape the forest.
_WORST_ESTIMATE = 0.7
_TIMED_SHARE = 0.15  # of all the weight


def _features(points: Integers, columns: Sequence[Axis], dtype: str) -> Floats:
    is_size = np.array([isinstance(axis, Size) for axis in columns])
    sizes, others = points[:, is_size], is_size.sum() - 2
    logs = np.log2(sizes.clip(min=1)).round(3)
    # Winners change along the work. In a factorisation a loop also overtakes a batch as n² outgrows it.
    slopes = [[2, 1, *[1] * others]] if sizes[:, 2:].any() else [[2, sign, *[0] * others] for sign in (1, -1)]
    of_dtype = np.tile(
        [dtype in ("float64", "complex128"), dtype not in REAL_DTYPES and dtype in DTYPES], (len(points), 1)
    )
    along_slopes = (logs @ np.transpose(slopes)).round(3)
    return np.column_stack([logs, np.ceil(logs), along_slopes, points[:, ~is_size], of_dtype])


def _targets(task: FitTask, data: Dataset) -> Floats:
    """By shape, each route's regret in the fast state and then in the slow one.

    A direct route that is too slow to time is far behind stock. A library preference may still be ahead of
    the other one. So it gets its nearest shape's regret, or a loss that nobody measured would spread around.
    """
    targets = data.regret.reshape(-1, len(STATES) * len(task.routes)).copy()
    if task.kind != THRESHOLDS:
        return targets
    points = dataset.points(data.X[::2])
    places = np.column_stack(
        [list(map(axis.position, codes)) for axis, codes in zip(task.columns, points.T, strict=True)]
    )
    for route, regret in zip(task.routes * len(STATES), targets.T, strict=True):
        known = np.isfinite(regret)
        for box in timed_route(task.op, route).too_slow_to_time if known.any() else ():
            untimed = ~known & dataset.inside(points, box, task.columns)
            regret[untimed] = regret[known][dataset.nearest(places[known], places[untimed])]
    return targets


def _bins(ends: Integers, span: Span) -> list[_Bin]:
    """The least value, the middle and the share of each bin, on a logarithmic axis."""
    high = span.high or span.low
    lows = [span.low, *(end + 1 for end in ends.tolist() if span.low <= end < high)]
    whole = math.log((high + 1) / span.low)
    return [
        (low, max(low, math.isqrt(low * (past - 1))), math.log(past / low) / whole)
        for low, past in zip(lows, [*lows[1:], high + 1], strict=True)
    ]


def cuts_for(task: FitTask) -> list[Integers]:
    timed = [shape.problem for shape in task.training] if task.has_variants else []
    return at_round_values(task.columns, list(task.limits.values()), timed)


def _size_bins(task: FitTask, size: Size, bins: list[_Bin], n_bin: _Bin) -> list[_Bin]:
    """The usual values weigh as much as all others together, as they do in a sweep's draws."""
    share = 1 / max(1, len(size.usual))
    found = [(low, middle, share if middle in size.usual else own) for low, middle, own in bins]
    return [*found, (*n_bin[:2], share)] if size in task.axes and SAME_AS_N in size.usual else found


def _cells(task: FitTask) -> list[tuple[Problem, float]]:
    """A problem for each of the tree's bins in the range, weighted like a sweep's random draws."""
    covered, first = Range.of(shape.problem for shape in task.training), task.training[0].problem
    ends = dict(zip(task.columns, cuts_for(task), strict=True))
    bins = {size: _bins(ends[size], covered.box.span(size)) for size in (N, BATCH, *first.other_sizes)}
    options = [axis for axis in task.axes if isinstance(axis, Option)]
    settings = [dict(zip(options, values, strict=True)) for values in product(*(o.values for o in options))]
    cells = []
    for n_bin, batch_bin in product(bins[N], bins[BATCH]):
        others = [_size_bins(task, size, bins[size], n_bin) for size in first.other_sizes]
        for cell, setting in product(product([n_bin], [batch_bin], *others), settings):
            lows, middles, shares = zip(*cell, strict=True)
            if first.with_values(dict(zip(bins, lows, strict=True)) | setting) in covered:
                cells.append(
                    (first.with_values(dict(zip(bins, middles, strict=True)) | setting), math.prod(shares))
                )
    return cells


class Surrogate:
    def __init__(self, task: FitTask, seed: int) -> None:
        self._task, self._seed = task, seed
        self._other_dtypes = [
            (other.dtype, dataset.build(other, other.training)) for other in task.other_dtypes
        ]
        problems, shares = zip(*_cells(task), strict=True)
        self._points = np.array([problem.point(task.columns) for problem in problems], dtype=np.int64)
        self._shares = np.array(shares) / sum(shares)
        self._barred = np.array([[not self._may_take(route, p) for route in task.routes] for p in problems])
        specs = [timed_route(task.op, route) for route in task.routes]
        sure = np.array([[spec.is_sure_to_win(p) for spec in specs] for p in problems])
        self._wins = sure & ~self._barred & all(spec.is_own for spec in specs)  # a plug-in may be faster

    def _may_take(self, route: str, problem: Problem) -> bool:
        return (
            problem in self._task.limits[route]
            and not timed_route(problem.op, route).is_too_slow_to_time(problem)
            and self._task.eligibility.allows(route, problem)
        )

    def _estimates(self, data: Dataset, unseen: Collection[tuple[int, int]]) -> Floats:
        """By cell and state, and by route."""
        parts = [(self._task.dtype, data)] + [
            (dtype, other.rows(np.array([(n, batch) not in unseen for n, batch in other.X[:, :2].tolist()])))
            for dtype, other in self._other_dtypes
        ]
        features = np.vstack(
            [_features(dataset.points(part.X[::2]), self._task.columns, dtype) for dtype, part in parts]
        )
        both_states = np.vstack([_targets(self._task, part) for _, part in parts])
        step = math.ceil(len(features) / _MAX_ROWS)
        forest = ExtraTreesRegressor(_TREES, random_state=self._seed)
        forest.fit(features[::step], both_states[::step].clip(max=_WORST_ESTIMATE))
        estimates = forest.predict(_features(self._points, self._task.columns, self._task.dtype))
        return np.asarray(estimates.reshape(2 * len(self._points), -1).round(3))

    def fill(self, data: Dataset, unseen: Collection[tuple[int, int]]) -> Dataset:
        """`data` and then the estimates. No dtype's timings of the `unseen` (n, batch) go into those."""
        regret = self._estimates(data, unseen)
        if not data.flips:  # the other dtypes' flips confirm nothing for this one
            regret = np.repeat(regret.reshape(len(self._points), 2, -1).mean(axis=1), 2, axis=0)
        wins = np.repeat(self._wins & np.isfinite(data.regret).any(axis=0), 2, axis=0)
        regret[wins.any(axis=1)], regret[wins] = _WORST_ESTIMATE, 0
        regret[np.repeat(self._barred, 2, axis=0)] = np.inf
        barred_in_state = np.isinf(data.regret).reshape(len(data.X) // 2, 2, -1).all(axis=0)
        regret[np.tile(barred_in_state, (len(self._points), 1))] = np.inf
        rows = len(data.X) + len(regret)
        timed, estimated = data.weight / data.weight.sum(), np.repeat(self._shares, 2) / 2
        return Dataset(
            X=np.vstack([data.X, dataset.in_both_states(self._points)]),
            regret=np.vstack([data.regret, regret]),
            own_regret=np.vstack([data.own_regret, np.full_like(regret, np.nan)]),
            weight=rows * np.concatenate([timed * _TIMED_SHARE, estimated * (1 - _TIMED_SHARE)]),
            flips=data.flips,
        )
