"""The layers in which one device looks a problem up: its lessons, its tables, and the portable default."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from autotune.core.axes import BATCH
from autotune.core.names import ANY, CUDA, STATES, STOCK
from autotune.core.problem import Problem
from autotune.core.table import Entry, Table
from autotune.ops import stock
from autotune.ops.registry import OPS, routes_of, timed_route
from autotune.ops.route_spec import RouteSpec
from autotune.runtime.learning import Learner, Taught, likeliest_routes

_SHORT_LOOP = 16  # matrices
EVERY_STATE = (*STATES, ANY)
Usable = Callable[[str], RouteSpec | None]  # from a route's name, if it may take the problem on this device


@dataclass(frozen=True)
class Opinion:
    routes: Mapping[str, str]  # by state
    why_stock: str  # for a summary, where that is the route
    review_at: float = math.inf  # by `time.monotonic`: when learning, which had to wait, may be tried again
    taught: Taught | None = None  # if that has just happened


def _always(route: str, why_stock: str, **rest: Any) -> Opinion:
    return Opinion(dict.fromkeys(EVERY_STATE, route), why_stock, **rest)


def _to_look_up(entry: Entry, problem: Problem) -> Problem:
    """No sweep can time stock's loop on a long batch. What beats a short loop beats a long one."""
    if entry.choose(problem, ANY) == STOCK and stock.installed().loops_too_long(problem):
        return problem.with_values({BATCH: _SHORT_LOOP})
    return problem


def _route_in(entry: Entry, problem: Problem, state: str = ANY) -> str:
    like = _to_look_up(entry, problem)
    route = entry.choose(like, state)
    if like is problem or not timed_route(problem.op, route).is_one_launch:
        return route
    # Few threads for each matrix suit a long batch, and an op declares those kernels first.
    own = (spec for spec in routes_of(problem.op, CUDA).values() if spec.is_one_launch)
    return next((spec.name for spec in own if spec.takes(problem)), route)


class Layers:
    def __init__(self, tables: Sequence[Table], learner: Learner | None, *, may_learn: bool) -> None:
        """The tables come in order of rank. A learner needs a portable one among them."""
        self._tables = [table for table in tables if not table.for_any_card]
        self._portable = next((table for table in tables if table.for_any_card), None)
        self._learner, self._may_learn = learner, may_learn

    def opinion(self, problem: Problem, usable: Usable, stocks_call: Callable[..., Any] | None) -> Opinion:
        """Nothing is learnt or settled without `stocks_call`, which takes a route's arguments."""
        if not OPS[problem.op].keeps_one_route:
            return self._of_the_moment(problem, usable, stocks_call)
        learner = self._learner  # without one, the tables always say the same
        settled = learner and learner.settled(problem)
        if settled and self.is_trusted(settled, problem):
            return _always(settled, "it was settled on stock at its first call")
        found = self._of_the_moment(problem, usable, stocks_call)
        if learner and stocks_call:
            learner.settle(problem, found.routes[ANY])
        return _always(found.routes[ANY], found.why_stock, taught=found.taught)

    def _of_the_moment(
        self, problem: Problem, usable: Usable, stocks_call: Callable[..., Any] | None
    ) -> Opinion:
        pair = problem.op_and_dtype
        portable = self._portable.entries.get(pair) if self._portable else None
        if portable and (learnt := self._learnt(portable, problem, usable)):
            return learnt
        entries = [table.entries[pair] for table in self._tables if pair in table.entries]
        if entry := next((entry for entry in entries if problem in entry.range), None):
            return Opinion({s: _route_in(entry, problem, s) for s in EVERY_STATE}, "the table chooses stock")
        if portable:
            return self._on_first_use(portable, problem, usable, stocks_call)
        return _always(STOCK, "outside the table's range" if entries else f"no rules for {problem.dtype}")

    def is_trusted(self, route: str, problem: Problem) -> bool:
        return not (self._learner and self._learner.was_wrong(route, problem))

    def _learnt(self, portable: Entry, problem: Problem, usable: Usable, **rest: Any) -> Opinion | None:
        lesson = self._learner.recall(problem) if self._learner else None
        route = lesson and lesson.choose(
            problem, _route_in(portable, problem), lambda r: bool(usable(r)) and self.is_trusted(r, problem)
        )
        return _always(route, "no route beat stock on first use", **rest) if route else None

    def _on_first_use(
        self, portable: Entry, problem: Problem, usable: Usable, stocks_call: Callable[..., Any] | None
    ) -> Opinion:
        learner, review_at, route = self._learner, math.inf, _route_in(portable, problem)
        if learner and self._may_learn and stocks_call and not learner.recall(problem):
            likeliest = dict.fromkeys((route, *likeliest_routes(portable, _to_look_up(portable, problem))))
            routes = (r for r in likeliest if r != STOCK and self.is_trusted(r, problem))
            specs = [spec for spec in map(usable, routes) if spec and spec.is_worth_timing(problem)]
            result = learner.learn(problem, specs, stocks_call) if specs else math.inf
            if not isinstance(result, Taught):
                review_at = result
            elif learnt := self._learnt(portable, problem, usable, taught=result):
                return learnt
        if not self.is_trusted(route, problem):
            return _always(STOCK, f"{route} has given a wrong answer here", review_at=review_at)
        return _always(route, "no table has a route for it", review_at=review_at)
