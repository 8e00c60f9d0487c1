"""A scikit-learn classifier over n, batch and state that is split on lost time."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.validation import check_is_fitted

from autotune.fit import bands, lattice
from autotune.fit.dataset import WORST_REGRET, Floats, Integers
from autotune.problem import ANY, STATES, STOCK, Box, join_neighbours

STATE_CODES = {state: code for code, state in enumerate((*STATES, ANY))}
TIE = 0.01  # log regret that counts for nothing
_OTHERWISE_PRICE = 0.2  # of a rule's: such a leaf needs no line in the table, but is still a cut
_BY_STATE_PRICE = 1.05
_OVERREACH = 5.0  # the extra weight of time lost by parting the states


class RuleClassifier(ClassifierMixin, BaseEstimator):
    """A tree that cuts n into bands, each band by batch, and a leaf by state where that pays.

    A row of X is (n, batch, state), with the state coded as in STATE_CODES.

    routes      the classes, in the order of the columns of `regret`; by default those in y
    limits      a Box for each route, outside which it is never predicted
    otherwise   the route that needs no rule
    margin      the log time by which another route must beat `otherwise`
    rule_cost   the mean loss that a rule must save to be worth its line
    miss_weight how much a large miss outweighs small ones: the loss is r + miss_weight · r²
    spread      the weight of the unmeasured area between the rows (see lattice.build)
    most_rules  for any one state; `rule_cost` is raised until the tree fits
    """

    def __init__(
        self,
        routes: Sequence[str] | None = None,
        limits: Sequence[Box] | None = None,
        otherwise: str | None = None,
        margin: float = 0.0,
        rule_cost: float = 1e-3,
        miss_weight: float = 0.5,
        spread: float = 0.2,
        most_rules: int = 31,
    ) -> None:
        self.routes = routes
        self.limits = limits
        self.otherwise = otherwise
        self.margin = margin
        self.rule_cost = rule_cost
        self.miss_weight = miss_weight
        self.spread = spread
        self.most_rules = most_rules

    def fit(
        self, X: Any, y: Any = None, sample_weight: Any = None, regret: Any = None, own_regret: Any = None
    ) -> RuleClassifier:
        """`regret` is each route's log regret on each row, infinite where it must not be chosen.

        Without it, every route but y costs the same. Where `regret` is a mean over the states, `own_regret`
        is that of the row's state alone, and keeps a leaf from parting the states where that would hurt.
        """
        X = np.asarray(X, dtype=np.int64)
        routes = list(map(str, np.unique(y) if self.routes is None else self.routes))
        if regret is None:
            regret = (np.asarray(y)[:, None] != np.array(routes)).astype(float)
        weight = np.ones(len(X)) if sample_weight is None else np.asarray(sample_weight, dtype=float)
        limits = list(self.limits or [Box()] * len(routes))
        if STOCK not in routes:  # where no route may be taken, a leaf abstains
            routes, limits = [*routes, STOCK], [*limits, Box()]
            regret = np.column_stack([regret, np.full(len(X), np.inf)])
        limits[routes.index(STOCK)] = Box()
        self.n_features_in_ = X.shape[1]
        self.classes_ = np.array(routes)
        self.otherwise_ = self.otherwise or routes[0]

        loss = self._loss(np.asarray(regret, dtype=float))
        self.labels_ = _labels(X, loss)
        cost = np.take_along_axis(loss, self.labels_.T[X[:, 2]], axis=1)
        if own_regret is not None:
            cost += _OVERREACH * _harm_of_parting(X, np.asarray(own_regret), self.labels_)
        label_limits = [limits[fast] & limits[slow] for fast, slow in self.labels_]
        grid = lattice.build(X[:, :2], cost, weight, label_limits, self.spread)
        row_cost = np.minimum(cost * weight[:, None], 1e8)

        price = np.where(self.labels_[:, 0] == self.labels_[:, 1], 1.0, _BY_STATE_PRICE)
        price[routes.index(self.otherwise_)] = _OTHERWISE_PRICE
        price *= max(self.rule_cost * len(X) * (1 + self.spread) * lattice.UNIT, 10)
        for _ in range(40):  # routes that fail here and there can force more rules than any price removes
            tree = bands.cheapest(grid, price.round().astype(np.int64))
            self.bands_ = bands.polish(tree, X[:, :2], row_cost, label_limits)
            self.leaf_routes_ = self._leaf_routes(X, np.minimum(loss * weight[:, None], 1e8))
            if max(len(self.rules(state)) for state in STATE_CODES) <= self.most_rules:
                break
            price *= 1.4
        return self

    def _loss(self, regret: Floats) -> Floats:
        beyond_tie = np.maximum(np.minimum(regret, WORST_REGRET) - TIE, 0)
        loss = (
            beyond_tie + self.miss_weight * beyond_tie**2 + self.margin * (self.classes_ != self.otherwise_)
        )
        last_resort = 2 * (WORST_REGRET + self.miss_weight * WORST_REGRET**2)
        return np.where(np.isinf(regret), np.where(self.classes_ == STOCK, last_resort, np.inf), loss)

    def _leaf_routes(self, X: Integers, loss: Floats) -> list[Integers]:
        """For each band, by leaf and state code, the column of the route."""
        found = []
        for band, n_span in zip(self.bands_, bands.spans([band.n_low for band in self.bands_]), strict=True):
            pairs = self.labels_[list(band.labels)]
            blind = pairs[:, 0].copy()
            for leaf in np.flatnonzero(pairs[:, 0] != pairs[:, 1]):
                box = Box(n_span, bands.spans(band.batch_lows)[leaf])
                totals = loss[bands.inside(X[:, 0], box.n) & bands.inside(X[:, 1], box.batch)].sum(axis=0)
                blind[leaf] = pairs[leaf, totals[pairs[leaf]].round(4).argmin()]
            found.append(np.column_stack([pairs, blind]))
        return found

    def predict_columns(self, X: Any) -> Integers:
        """`predict`, as indices into `classes_`."""
        check_is_fitted(self, "bands_")
        n, batch, state = np.asarray(X, dtype=np.int64).reshape(-1, 3).T
        band_of = np.searchsorted([band.n_low for band in self.bands_], n, side="right") - 1
        columns = np.zeros(len(n), dtype=np.int64)
        for index, (band, routes) in enumerate(zip(self.bands_, self.leaf_routes_, strict=True)):
            rows = band_of == index
            columns[rows] = routes[
                np.searchsorted(band.batch_lows, batch[rows], side="right") - 1, state[rows]
            ]
        return columns

    def predict(self, X: Any) -> Any:
        columns = self.predict_columns(X)
        return self.classes_[columns]

    def leaves(self) -> list[tuple[Box, tuple[str, ...]]]:
        """Each leaf's box, and its route for each state code."""
        n_spans = bands.spans([band.n_low for band in self.bands_])
        return [
            (Box(n_span, batch_span), tuple(map(str, self.classes_[columns])))
            for band, n_span, routes in zip(self.bands_, n_spans, self.leaf_routes_, strict=True)
            for batch_span, columns in zip(bands.spans(band.batch_lows), routes, strict=True)
        ]

    def rules(self, state: str) -> list[tuple[Box, str]]:
        """The leaves that do not take `otherwise`, with like neighbours joined."""
        joined = join_neighbours((box, routes[STATE_CODES[state]]) for box, routes in self.leaves())
        return [(box, route) for box, route in joined if route != self.otherwise_]


def _harm_of_parting(X: Integers, regret: Floats, labels: Integers) -> Floats:
    """By row and label, how much slower the route for this state is than the route for the other."""
    padded = np.column_stack([regret, np.full(len(X), np.nan)])  # for the column that abstains
    own, other = (np.take_along_axis(padded, labels.T[state], axis=1) for state in (X[:, 2], 1 - X[:, 2]))
    return np.asarray(np.fmax(own - other - 2 * TIE, 0))


def _labels(X: Integers, loss: Floats) -> Integers:
    """What a leaf may say, as (fast, slow) columns: any one route, or two that win one shape in turn."""
    best = loss.argmin(axis=1)
    pairs = (
        (X[:-1, :2] == X[1:, :2]).all(axis=1) & (X[:-1, 2] == 0) & (X[1:, 2] == 1) & (best[:-1] != best[1:])
    )
    split = sorted(set(zip(best[:-1][pairs].tolist(), best[1:][pairs].tolist(), strict=True)))
    return np.array([*((column, column) for column in range(loss.shape[1])), *split], dtype=np.int64)
