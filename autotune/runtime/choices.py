"""What becomes of a problem on one of a backend's devices: a route, or stock and the reason."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Hashable
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

from autotune.core.names import ANY, CUDA, STATES, STOCK
from autotune.core.problem import Problem
from autotune.core.table import Table
from autotune.errors import AutotuneWarning
from autotune.ops import plugins, stock
from autotune.ops.registry import OPS, routes_of
from autotune.ops.route_spec import RouteSpec
from autotune.ops.running.routes import Route
from autotune.runtime.backends import Backend
from autotune.runtime.selection import HOW_TO_MAKE_ONE, Selection
from autotune.runtime.tally import Count, Line, Tally

_HOLDS_GIL_UP_TO = 128  # in n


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
    options: tuple[Any, ...] = ()  # the problem's, as a route takes them


class Chooser:
    def __init__(self, backend: Backend, selection: Selection, tally: Tally) -> None:
        self._backend, self._selection, self._tally = backend, selection, tally
        self._stock = stock.installed()
        self._candidates = [each for each in selection.candidates if each.device == backend.name]
        self._tables: dict[int, Table | None] = {}  # by device
        self._targets: dict[tuple[RouteSpec, int], Target] = {}
        self.warnings: dict[Hashable, str] = {}  # by what they are about
        self.ops = [op for op in OPS if any(op in each.table.rerouted_ops for each in self._candidates)]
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

    def counted(self, line: Line, target: Target | None = None) -> Choice:
        problem, on_gpu = line.problem, self._backend.name == CUDA
        may_hold_gil = bool(
            on_gpu and problem and problem.n <= _HOLDS_GIL_UP_TO and not self._stock.may_wait(problem)
        )
        options = tuple(map(problem.get, OPS[line.op].options)) if problem else ()
        return Choice(line, self._tally.count_of(line), target, may_hold_gil=may_hold_gil, options=options)

    def choose(self, problem: Problem, index: int) -> Choice:
        device, table = self._backend.name, self._table(index)
        line = functools.partial(Line, problem.op, device, problem)
        entry = table.entries.get(problem.op_and_dtype) if table else None
        if entry is None:
            place = "this GPU" if device == CUDA else "the CPU"
            return self.counted(
                line(reason=f"no rules for {problem.dtype}" if table else f"no table for {place}")
            )
        if problem not in entry.range:
            return self.counted(line(reason="outside the table's range"))

        def take(route: str) -> Choice:
            spec, reason = self._routes(problem.op).get(route), self._why_stock(route, problem)
            if spec is None:
                self.warn_once(
                    (route, "missing"),
                    f"The table chooses {route}, and there is no such route, so those calls stay on "
                    "stock. If it is a plug-in, import its module before `enable`, or give --plugin.",
                )
            if reason or spec is None:
                return self.counted(line(reason=reason or ""))
            return self.counted(
                line(route=route), self._targets.setdefault((spec, index), Target(spec, index))
            )

        by_state = {state: take(entry.choose(problem, state)) for state in (*STATES, ANY)}
        fast, slow = (by_state[state] for state in STATES)
        return fast if fast.target is slow.target else replace(by_state[ANY], by_state=by_state)

    def may_pass_uncounted(self, problem: Problem) -> bool:
        """Whether nobody counts the calls, and this one goes to stock whatever the device and the state."""
        entries = filter(None, (each.table.entries.get(problem.op_and_dtype) for each in self._candidates))
        return not self._tally.is_kept and all(
            self._why_stock(entry.choose(problem, state), problem)
            for entry, state in product(entries, (*STATES, ANY))
        )

    def _why_stock(self, route: str, problem: Problem) -> str | None:
        if route == STOCK:
            return "the table chooses stock"
        if spec := self._routes(problem.op).get(route):
            return self._stock.why_ineligible(spec, problem)
        return f"neither this release nor a plug-in has a route {route}"

    def _table(self, index: int) -> Table | None:
        """The first call on a device is when CUDA can say which card that is."""
        if index not in self._tables and self._candidates:
            here = self._backend.describe(index)
            judged = [(each, each.differences(here)) for each in self._candidates]
            candidate, differences = min(judged, key=lambda pair: len(pair[1].serious))
            fits = self._selection.force or not differences.serious
            self._tables[index] = candidate.table if fits else None
            if not fits:
                self.warn_once(
                    index, f"GPU {index} stays on stock. {candidate.refusal(differences)} {HOW_TO_MAKE_ONE}"
                )
            elif differences.slight and not (self._selection.force or self._selection.warnings):
                self.warn_once("versions", candidate.caution(differences.slight))
        return self._tables.get(index)
