"""The layers in which one device looks a problem up: its lessons, its tables, and the portable default."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from autotune.core.axes import BATCH
from autotune.core.names import ANY, CUDA, STATES, STOCK
from autotune.core.problem import Problem
from autotune.core.spans import Span
from autotune.core.table import Entry, Table
from autotune.ops import stock
from autotune.ops.registry import OPS, routes_of, timed_route
from autotune.ops.route_spec import RouteSpec
from autotune.runtime.learning import Learner, TuningResult, likeliest_routes

_SHORT_LOOP = 16  # matrices
EVERY_STATE = (*STATES, ANY)
Usable = Callable[[str], RouteSpec | None]  # from a route's name, if it may take the problem on this device


@dataclass(frozen=True)
class Decision:
    routes: Mapping[str, str]  # by state
    why_stock: str  # for a summary, where that is the route
    review_at: float = math.inf  # by `time.monotonic`: when learning, which had to wait, may be tried again
    taught: TuningResult | None = None  # if that has just happened
    is_swept: bool = False  # a sweep has checked these routes
    is_timed: bool = False  # a lesson chose them, so another process may choose otherwise


def _always(route: str, why_stock: str, **rest: Any) -> Decision:
    return Decision(dict.fromkeys(EVERY_STATE, route), why_stock, **rest)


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


def _names_a_barred_route(entry: Entry, problem: Problem) -> bool:
    specs = (timed_route(problem.op, _route_in(entry, problem, state)) for state in EVERY_STATE)
    return any(spec.name != STOCK and stock.installed().why_ineligible(spec, problem) for spec in specs)


def _learnt(learner: Learner, portable: Entry, problem: Problem, usable: Usable) -> Decision | None:
    lesson = learner.recall(problem)
    route = lesson and lesson.choose(problem, _route_in(portable, problem), lambda name: bool(usable(name)))
    return _always(route, "no route beat stock on first use", is_timed=True) if route else None


class Layers:
    def __init__(self, tables: Sequence[Table], learner: Learner | None, *, may_learn: bool) -> None:
        """The tables come in order of rank. A learner needs a portable one among them."""
        self._tables = [table for table in tables if not table.for_any_card]
        self._portable = next((table for table in tables if table.for_any_card), None)
        self._learner, self._may_learn = learner, may_learn

    def decide(
        self,
        problem: Problem,
        usable: Usable,
        stocks_call: Callable[..., Any] | None,
        *,
        untimed: bool = False,
    ) -> Decision:
        """Nothing is learnt or settled without `stocks_call`, which takes a route's arguments.

        If it must be `untimed`, no lesson counts.
        """
        learner, keeps_one_route = self._learner, OPS[problem.op].keeps_one_route
        has_lessons = learner and not untimed and not (keeps_one_route and learner.is_closed(problem))
        decision = self._of_the_moment(problem, usable, stocks_call, learner if has_lessons else None)
        if decision.is_timed and decision.routes == self._of_the_moment(problem, usable, None, None).routes:
            decision = replace(decision, is_timed=False)  # the tables say the same
        if not keeps_one_route:
            return decision
        if learner and stocks_call and not (has_lessons and learner.recall(problem)):
            learner.close(problem)
        return replace(decision, routes=dict.fromkeys(EVERY_STATE, decision.routes[ANY]), review_at=math.inf)

    def _entries(self, problem: Problem) -> list[Entry]:
        tables = filter(None, (*self._tables, self._portable))
        return [
            table.entries[problem.op_and_dtype] for table in tables if problem.op_and_dtype in table.entries
        ]

    def batch_spans(self, problem: Problem) -> list[Span]:
        """At whose ends a decision may change, for a problem with these other sizes."""
        boxes = [
            box
            for entry in self._entries(problem)
            for box in (entry.range.box, *(rule.box for rules in entry.rules.values() for rule in rules))
            if problem.with_values({BATCH: box.batch.low}) in box
        ]
        lesson = self._learner and self._learner.recall(problem)
        return [*(box.batch for box in boxes), *([Span(lesson.problem.batch)] if lesson else ())]

    def facts(self, problem: Problem) -> Hashable:
        """All else in the layers that a decision depends on."""
        entries, lesson = self._entries(problem), self._learner and self._learner.recall(problem)
        expected = _route_in(entries[-1], problem) if lesson and entries else STOCK
        routes = (*lesson.routes_us, *lesson.rejected) if lesson else ()
        leads = tuple(lesson.choose(problem, expected, route.__eq__) for route in routes if lesson)
        return tuple(problem in entry.range for entry in entries), leads

    def _swept_entry(self, problem: Problem, usable: Usable) -> Entry | None:
        """The first that covers the problem.

        The next layer decides if this one left out its route, or names one that programs do not take.
        """
        portable = deciding = self._portable.entries.get(problem.op_and_dtype) if self._portable else None
        for table in reversed(self._tables):
            entry = table.entries.get(problem.op_and_dtype)
            # Past the range, the portable default is the better guess, since learning can correct it.
            if entry and (problem if portable else _to_look_up(entry, problem)) in entry.range:
                route = _route_in(deciding, problem) if deciding else STOCK
                hidden = not table.has_judged(entry, route) and usable(route)
                is_outdated = deciding and _names_a_barred_route(entry, problem)
                deciding = deciding if is_outdated or (hidden and hidden.is_own) else entry
        return None if deciding is portable else deciding

    def _of_the_moment(
        self,
        problem: Problem,
        usable: Usable,
        stocks_call: Callable[..., Any] | None,
        learner: Learner | None,
    ) -> Decision:
        pair = problem.op_and_dtype
        portable = self._portable.entries.get(pair) if self._portable else None
        if portable and learner and (learnt := _learnt(learner, portable, problem, usable)):
            return learnt
        if entry := self._swept_entry(problem, usable):
            routes = {state: _route_in(entry, problem, state) for state in EVERY_STATE}
            return Decision(routes, "the table chooses stock", is_swept=True)
        if not portable:
            has_rules = any(pair in table.entries for table in self._tables)
            return _always(
                STOCK, "outside the table's range" if has_rules else f"no rules for {problem.dtype}"
            )
        review_at, route = math.inf, _route_in(portable, problem)
        may_learn = self._may_learn and not OPS[problem.op].stock.is_too_slow_to_race(problem)
        if learner and may_learn and stocks_call and not learner.recall(problem):
            likeliest = dict.fromkeys((route, *likeliest_routes(portable, _to_look_up(portable, problem))))
            specs = [s for r in likeliest if r != STOCK and (s := usable(r)) and s.is_worth_timing(problem)]
            result = learner.learn(problem, specs, stocks_call) if specs else math.inf
            if not isinstance(result, TuningResult):
                review_at = result
            elif learnt := _learnt(learner, portable, problem, usable):
                return replace(learnt, taught=result)
        return _always(route, "no table has a route for it", review_at=review_at)
