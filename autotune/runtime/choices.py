"""What becomes of a problem on one of a backend's devices: a route, or stock and the reason."""

from __future__ import annotations

import functools
import math
import warnings
from bisect import bisect_left
from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from typing import Any

from autotune.core.axes import BATCH
from autotune.core.classes import next_power_of_2
from autotune.core.names import ANY, CUDA, FUSED, STATES, STOCK
from autotune.core.problem import Problem
from autotune.core.spans import Span
from autotune.core.table import Table
from autotune.errors import AutotuneWarning, describe
from autotune.native import library
from autotune.ops import plugins, stock
from autotune.ops.registry import OPS, routes_of
from autotune.ops.route_spec import RouteSpec
from autotune.ops.running.routes import Route
from autotune.runtime import same_bits
from autotune.runtime.backends import Backend
from autotune.runtime.checks import Checks
from autotune.runtime.layers import Layers
from autotune.runtime.learning import Learner, TuningResult
from autotune.runtime.race import Faults
from autotune.runtime.selection import HOW_TO_MAKE_ONE, Selection
from autotune.runtime.tally import FOR_ITS_SIGNS, Count, Line, Tally, add_call

_HOLDS_GIL_UP_TO = 128  # in n
_MAX_TOO_LARGE = 20_000  # problems that are remembered
_PAST_THE_CARD = "past the limits of {} on this card"
_REJECTED = "{} has given a wrong answer here"


@dataclass(slots=True)
class Target:
    """A route on one device. It is loaded by its first call."""

    spec: RouteSpec
    index: int
    route: Route | None = None
    rest_s: float = 0.0  # for how long it is left alone after its latest failure
    resumes_at: float = 0.0  # by `time.monotonic`; 0 while it works


@dataclass(slots=True)
class Choice:
    line: Line
    count: Count
    target: Target | None = None
    by_state: dict[str, Choice] | None = None  # only where the states' choices differ
    may_hold_gil: bool = False  # stock only launches a few kernels, and so may hold the GIL
    options: tuple[Any, ...] = ()  # the problem's, and then any forms, as a route takes them
    review_at: float | None = None  # by `time.monotonic`; from then on it is to be decided again
    is_timed: bool = False  # a lesson made it, so it lapses once the program needs the same bits
    check: Callable[[Route], None] | None = None  # that the route must pass before it serves this choice


@dataclass(frozen=True)
class _Device:
    layers: Layers
    checks: Checks
    is_foreign: bool  # a table of another machine has been forced on it


class Chooser:
    def __init__(self, backend: Backend, selection: Selection, tally: Tally) -> None:
        self._backend, self._selection, self._tally = backend, selection, tally
        self._stock = stock.installed()
        self._candidates = [each for each in selection.candidates if each.device == backend.name]
        self.counts = tally.is_kept
        self.on_rejection: list[Callable[[], None]] = []  # all that remembers choices forgets them
        self._devices: dict[int, _Device | None] = {}
        self.needs_same_bits = same_bits.are_needed_now()
        self._targets: dict[tuple[RouteSpec, int], Target] = {}
        self._too_large: set[tuple[str, int, Problem | None]] = set()  # route, device and problem
        self.warnings: dict[Hashable, str] = {}  # by what they are about
        self.asked_ops = OPS if selection.ops is None else selection.ops
        self.ops = [op for op in self.asked_ops if any(op in c.table.rerouted_ops for c in self._candidates)]
        self._import_plug_ins()

    def _import_plug_ins(self) -> None:
        """Now, since a route's first call may come during a capture. A table itself names no module."""

        def missing() -> list[str]:
            entries = (entry for each in self._candidates for entry in each.table.entries.values())
            names = ((entry.op, route) for entry in entries for route in entry.chosen_routes - {STOCK})
            return [route for op, route in names if route not in self._routes(op)]

        if missing():
            plugins.load_each(self._selection.plugins, lambda text: self.warn_once(text, text))
        if missing():
            plugins.load_each(plugins.installed(), lambda text: self.warn_once(text, text))

    def _routes(self, op: str) -> dict[str, RouteSpec]:
        return routes_of(op, self._backend.name, plugins.registered())

    def warn_once(self, about: Hashable, text: str) -> None:
        if about not in self.warnings:
            self.warnings[about] = text
            warnings.warn(text, AutotuneWarning, stacklevel=1)

    def has_tables_for(self, index: int) -> bool:
        return self._device(index) is not None

    def may_hold_gil(self, problem: Problem) -> bool:
        on_gpu = self._backend.name == CUDA
        return on_gpu and problem.n <= _HOLDS_GIL_UP_TO and not self._stock.may_wait(problem)

    def counted(self, line: Line, target: Target | None = None, forms: tuple[Any, ...] = ()) -> Choice:
        problem = line.problem
        may_hold_gil = bool(problem and self.may_hold_gil(problem))
        options = tuple(map(problem.get, OPS[line.op].options)) if problem else ()
        return Choice(
            line, self._tally.count_of(line), target, may_hold_gil=may_hold_gil, options=options + forms
        )

    def choose(
        self,
        problem: Problem,
        index: int,
        stocks_call: Callable[..., Any] | None = None,
        *,
        forms: tuple[Any, ...] = (),
        signs_cancel: bool = False,
        stock_failed: bool = False,
    ) -> Choice:
        """With `stocks_call`, which takes a route's arguments, it may first learn what is best.

        `forms` are the call's, unless all have their defaults.
        """
        device = self._backend.name
        line = functools.partial(Line, problem.op, device, problem)
        own = self._device(index)
        if problem.op not in self.asked_ops:
            return self.counted(line(reason="not among the ops that were asked for"))
        if own is None:
            return self.counted(line(reason=f"no table for {'this GPU' if device == CUDA else 'the CPU'}"))
        specs, on_gpu = self._routes(problem.op), device == CUDA
        stock_fails = stock_failed or (on_gpu and self._stock.fails_on_size(problem))
        if OPS[problem.op].shows_signs(problem) and not (
            self._selection.any_signs or signs_cancel or stock_fails
        ):
            return self.counted(line(reason=FOR_ITS_SIGNS))

        def usable(route: str) -> RouteSpec | None:
            return None if self._why_not(specs.get(route), route, problem, index) else specs[route]

        decision = own.layers.decide(problem, usable, stocks_call, untimed=self.needs_same_bits())
        if decision.taught:
            self._note(decision.taught)

        def takes_form(route: str) -> bool:
            return not forms or specs[route].takes_every_form

        def take(route: str) -> Choice:
            is_checked = decision.is_swept and not own.is_foreign
            if stock_fails and (route == STOCK or not usable(route) or not takes_form(route)):
                # Our kernels come before a library's, and an op declares those for the least matrices first.
                ranked = sorted(specs, key=lambda name: specs[name].library != FUSED)
                able = (name for name in ranked if specs[name].is_portable and usable(name))
                route, is_checked = next(filter(takes_form, able), route), False
            if route == STOCK:
                return self.counted(line(reason=decision.why_stock))
            if route not in specs:
                self.warn_once(
                    (route, "missing"),
                    f"The table chooses {route}, and there is no such route, so those calls stay on "
                    "stock. If it is a plug-in, import its module before `enable`, or give --plugin.",
                )
            if reason := self._why_not(specs.get(route), route, problem, index):
                return self.counted(line(reason=reason))
            if not takes_form(route):
                return self.counted(line(reason=f"{route} takes only the default form of the call"))
            target = self._targets.setdefault((specs[route], index), Target(specs[route], index))
            choice = self.counted(line(route=route), target, forms)
            if stocks_call and not (is_checked and target.spec.is_own):
                choice.check = functools.partial(own.checks.run, target.spec, problem, stocks_call)
            return choice

        by_state = {state: take(route) for state, route in decision.routes.items()}
        fast, slow = (by_state[state] for state in STATES)
        choice = fast if fast.target is slow.target else replace(by_state[ANY], by_state=by_state)
        choice.review_at = decision.review_at if decision.review_at < math.inf else None
        choice.is_timed = decision.is_timed
        return choice

    def batches_like(self, problem: Problem, index: int) -> Span:
        """Those around this problem's batch for which `choose` says the same. They lie within its class."""
        own, specs = self._device(index), self._routes(problem.op)
        low, high = next_power_of_2(problem.batch) // 2 + 1, next_power_of_2(problem.batch)
        limits = [spec.limits_for(problem.dtype).batch for spec in specs.values()]
        for span in (*limits, *(own.layers.batch_spans(problem) if own else ())):
            for start in (span.low, *([span.high + 1] if span.high else ())):
                low, high = (max(low, start), high) if start <= problem.batch else (low, min(high, start - 1))

        def facts(batch: int) -> Hashable:
            """Each changes at most once between those bounds."""
            other, known = problem.with_values({BATCH: batch}), self._stock
            barred = tuple(known.why_ineligible(spec, other) for spec in specs.values())
            of_stock = known.fails_on_size(other), known.loops_too_long(other), self.may_hold_gil(other)
            return barred, of_stock, own and own.layers.facts(other)

        here = facts(problem.batch)

        def furthest(batches: range) -> int:
            if facts(batches[-1]) == here:
                return batches[-1]
            return batches[bisect_left(batches, True, key=lambda batch: facts(batch) != here) - 1]

        return Span(furthest(range(problem.batch, low - 1, -1)), furthest(range(problem.batch, high + 1)))

    def _note(self, taught: TuningResult) -> None:
        problem = taught.lesson.problem
        line = Line(problem.op, self._backend.name, problem, is_lesson=True)
        add_call(self._tally.count_of(line), taught.total_s)

    def note_own_failure(self, error: Exception) -> None:
        """Outside any route."""
        self._tally.give_up(describe(error))
        self.warn_once("failure", f"Calls stay on stock, since autotune has failed: {describe(error)}.")

    def note_wrong(self, choice: Choice, target: Target) -> str:
        """After a route has failed its check. It warns, and the next call takes the next best."""
        assert choice.line.problem
        choice.review_at = -math.inf
        return self._why_not(target.spec, target.spec.name, choice.line.problem, target.index) or ""

    def note_too_large(self, choice: Choice, target: Target) -> str:
        """After a route has found this card too small for a problem. The next call takes the next best."""
        if len(self._too_large) >= _MAX_TOO_LARGE:
            self._too_large.clear()
        self._too_large.add((target.spec.name, target.index, choice.line.problem))
        choice.review_at = -math.inf
        return _PAST_THE_CARD.format(target.spec.name)

    def may_pass_uncounted(self, choice: Choice) -> bool:
        """Whether nobody counts the calls, and this one goes to stock for good, whatever the state."""
        return not (self._tally.is_kept or choice.target or choice.by_state or choice.review_at)

    def _why_not(self, spec: RouteSpec | None, route: str, problem: Problem, index: int) -> str | None:
        if spec is None:
            return f"neither this release nor a plug-in has a route {route}"
        if (route, index, problem) in self._too_large:
            return _PAST_THE_CARD.format(route)
        own = self._device(index)
        if own and (warning := own.checks.warning_if_rejected(spec, problem)):
            self.warn_once(warning, warning)
            return _REJECTED.format(route)
        return self._stock.why_ineligible(spec, problem)

    def _forget_choices(self) -> None:
        for forget in self.on_rejection:
            forget()

    def _new_device(self, index: int, tables: list[Table], is_foreign: bool) -> _Device:
        checks = Checks(self._backend, index, self._forget_choices)

        def report(problem: Problem, faults: Faults) -> None:
            specs = self._routes(problem.op)
            for route, wrong in faults.wrong.items():
                checks.reject(specs[route], problem, wrong)
            for route in faults.wrong:
                self._why_not(specs[route], route, problem, index)  # which warns
            for route, error in faults.raised.items():
                if route != STOCK:
                    text = f"The route {route} failed on {problem}, and is not used there: {error}."
                    self.warn_once(specs[route].label, text)

        has_lessons = self._selection.recalls and any(table.for_any_card for table in tables)
        learner = Learner(self._backend, index, tables, report) if has_lessons else None
        return _Device(Layers(tables, learner, may_learn=self._selection.learn), checks, is_foreign)

    def _device(self, index: int) -> _Device | None:
        """The first call on a device is when CUDA can say which card that is."""
        if index not in self._devices and self._candidates and (why := self._backend.why_unfit(index)):
            self._devices[index] = None
            self.warn_once(index, f"GPU {index} stays on stock: {why}.")
        if index not in self._devices and self._candidates:
            selection, here = self._selection, self._backend.describe(index)
            judged = [(each, each.differences(here)) for each in self._candidates]
            fitting = [pair for pair in judged if selection.accepts(pair[1])]
            tables = [candidate.table for candidate, _ in fitting]
            is_foreign = any(differences.serious for _, differences in fitting)
            self._devices[index] = self._new_device(index, tables, is_foreign) if tables else None
            if fitting:
                setting = selection.described(candidate for candidate, _ in fitting)
                self._tally.count_of(Line("", self._backend.name, executor=library.described()))[0] += 1
                self._tally.count_of(Line("", self._backend.name, setting=setting))[0] += 1
            candidate, differences = fitting[0] if fitting else min(judged, key=lambda p: len(p[1].serious))
            if not fitting:
                self.warn_once(
                    index, f"GPU {index} stays on stock. {candidate.refusal(differences)} {HOW_TO_MAKE_ONE}"
                )
            elif differences.slight and not (selection.force or selection.warnings):
                self.warn_once("versions", candidate.caution(differences.slight))
        return self._devices.get(index)
