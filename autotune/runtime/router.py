"""The kernels that stand in for PyTorch's on one kind of device. Each kind of call is decided once."""

from __future__ import annotations

import functools
import re
import threading
import warnings
from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

import torch
from torch import Tensor

from autotune import catalog, stock
from autotune.catalog import RouteSpec
from autotune.errors import AutotuneWarning, CapturingError, describe
from autotune.problem import ANY, STATES, STOCK, Problem
from autotune.runtime import dispatcher
from autotune.runtime.backends import CAPTURING, Cpu
from autotune.runtime.calls import Overload
from autotune.runtime.selection import HOW_TO_MAKE_ONE, Selection
from autotune.runtime.tally import Count, Line, Tally
from autotune.table import Table

MOST_CHOICES = 20_000  # remembered for each op
_QUICK_UP_TO = 128  # in n: a call that launches few kernels may hold the GIL
_OUT_OF_MEMORY = re.compile(r"out.of.memory|alloc_failed|memory_?allocation", re.IGNORECASE)


@dataclass(slots=True)
class _Runner:
    """A route on one device."""

    spec: RouteSpec
    index: int
    call: Callable[..., Any] | None = None
    broken: bool = False


@dataclass(slots=True)
class Choice:
    line: Line
    count: Count
    runner: _Runner | None = None
    by_state: dict[str, Choice] | None = None  # only where the states' choices differ
    is_quick: bool = False


class _Thread(threading.local):
    in_route = False  # a route's own calls go to stock


class Router:
    def __init__(self, backend: Cpu, selection: Selection, tally: Tally) -> None:
        self._backend, self._selection, self._tally = backend, selection, tally
        self._candidates = [each for each in selection.candidates if each.device == backend.name]
        self._tables: dict[int, Table | None] = {}  # by device
        self._runners: dict[tuple[RouteSpec, int], _Runner] = {}
        self._choices: dict[str, dict[Hashable, Choice]] = {op: {} for op in catalog.OPS}
        # The way to stock, by the shapes and dtype for which no factor, state or device has a route.
        self._always_stock: dict[str, dict[Hashable, dispatcher.Kernel]] = {op: {} for op in catalog.OPS}
        self.warnings: dict[Hashable, str] = {}  # by what they are about
        self._thread = _Thread()
        self.forget()

    @property
    def ops(self) -> list[str]:
        return [op for op in catalog.OPS if any(op in each.table.rerouted_ops for each in self._candidates)]

    def forget(self) -> None:
        """After a fork, where another thread may have held the lock."""
        self._lock = threading.RLock()
        for op in catalog.OPS:
            self._clear(op)

    def _clear(self, op: str) -> None:
        self._choices[op].clear()
        self._always_stock[op].clear()

    def kernel(self, overload: Overload) -> dispatcher.Kernel:
        """Call this while stock is in the dispatcher.

        Stock pushes this code out of the processor's caches, so each look at a tensor costs a microsecond.
        """
        read, choices, thread = overload.read, self._choices[overload.op], self._thread
        always_stock, second = self._always_stock[overload.op], overload.second_matrix_at
        quickly = dispatcher.present_kernel(overload.name, self._backend.name.upper())
        without_gil = dispatcher.stock_without_gil(overload.name)

        def of_one_matrix(matrices: Tensor, **options: Any) -> Any:
            kind = matrices.shape, matrices.dtype
            if not options and (way := always_stock.get(kind)):
                return way(matrices)
            return decided(kind, (matrices,), options)

        def of_any_arguments(*arguments: Any, **options: Any) -> Any:
            first = arguments[0]
            kind = first.shape, first.dtype, second and arguments[second].shape
            if not options and (way := always_stock.get(kind)):
                return way(*arguments)
            return decided(kind, arguments, options)

        def decided(kind: Hashable, arguments: tuple[Any, ...], options: dict[str, Any]) -> Any:
            if thread.in_route:
                return without_gil(*arguments, **options)
            key, given = read(kind, *arguments, **options)
            if (choice := choices.get(key)) is None:
                choice = self._remember(overload, key, given, options)
                if choice.line.problem and self._is_always_stock(choice.line.problem):
                    always_stock[kind] = quickly if choice.is_quick else without_gil
            if choice.by_state:
                choice = choice.by_state[self._backend.state(given[0].get_device())]
            if choice.runner is None:
                choice.count[0] += 1
                if choice.is_quick and "check_errors" not in options:
                    return quickly(*arguments, **options)
            else:
                result = self._attempt(choice, choice.runner, given)
                # For an error stock is asked again, so that it is stock's own to the letter.
                if result is not None and ("check_errors" not in options or not result[-1].any()):
                    return result
            return without_gil(*arguments, **options)

        return of_one_matrix if overload.takes_one_argument else of_any_arguments

    def _attempt(self, choice: Choice, runner: _Runner, given: tuple[Any, ...]) -> Any:
        """None where stock must do it after all."""
        backend, spec = self._backend, runner.spec
        reason = f"{spec.name} failed" if runner.broken else backend.objection(spec)
        if reason is None:
            self._thread.in_route = True
            try:
                result = backend.run(runner.index, runner.call or self._load(runner), given)
            except Exception as error:
                reason = self._after_failure(runner, error)
            else:
                choice.count[0] += 1
                return result
            finally:
                self._thread.in_route = False
        with self._lock:
            self._tally.count_of(replace(choice.line, route="", reason=reason))[0] += 1
        return None

    def _load(self, runner: _Runner) -> Callable[..., Any]:
        with self._lock:
            runner.call = runner.call or self._backend.run(runner.index, self._backend.load, (runner.spec,))
            return runner.call

    def _after_failure(self, runner: _Runner, error: Exception) -> str:
        if isinstance(error, CapturingError):
            return CAPTURING
        label = runner.spec.label
        if isinstance(error, torch.cuda.OutOfMemoryError | MemoryError) or _OUT_OF_MEMORY.search(str(error)):
            self._warn_once(
                (label, "memory"), f"The route {label} ran out of memory. Such calls go to stock."
            )
            return f"{runner.spec.name} ran out of memory"
        runner.broken = True
        self._warn_once(
            label,
            f"The route {label} failed, and its calls go to stock from now on: {describe(error)}. "
            "A new sweep would leave it out.",
        )
        return f"{runner.spec.name} failed"

    def _warn_once(self, about: Hashable, text: str) -> None:
        if about not in self.warnings:
            self.warnings[about] = text
            warnings.warn(text, AutotuneWarning, stacklevel=1)

    def _remember(
        self, overload: Overload, key: Hashable, given: tuple[Any, ...], options: dict[str, Any]
    ) -> Choice:
        with self._lock:
            choices, problem = self._choices[overload.op], overload.problem(given, options)
            if len(choices) >= MOST_CHOICES:
                self._clear(overload.op)
            if isinstance(problem, str):
                choice = self._choice(Line(overload.op, self._backend.name, reason=problem))
            else:
                choice = self.decide(problem, given[0].get_device())
            choices[key] = choice
            return choice

    def _is_always_stock(self, problem: Problem) -> bool:
        """Never while calls are counted."""
        alike = [problem] if problem.upper is None else [replace(problem, upper=u) for u in (False, True)]
        entries = filter(None, (each.table.entries.get(problem.kind) for each in self._candidates))
        chosen = (
            (e.choose_for(like, state), like) for e, like, state in product(entries, alike, (*STATES, ANY))
        )
        return not self._tally.is_kept and all(
            route == STOCK or stock.objection(route, like, self._backend.name) for route, like in chosen
        )

    def _choice(self, line: Line, runner: _Runner | None = None) -> Choice:
        problem = line.problem
        on_gpu = self._backend.name == catalog.CUDA
        is_quick = on_gpu and problem is not None and problem.n <= _QUICK_UP_TO and not stock.waits(problem)
        return Choice(line, self._tally.count_of(line), runner, is_quick=is_quick)

    def decide(self, problem: Problem, index: int) -> Choice:
        line = functools.partial(Line, problem.op, self._backend.name, problem)
        table = self._table(index)
        entry = table.entries.get(problem.kind) if table else None
        if entry is None:
            place = "this GPU" if self._backend.name == catalog.CUDA else "the CPU"
            reason = f"no rules for {problem.dtype}" if table else f"no table for {place}"
            return self._choice(line(reason=reason))
        if problem not in entry.range:
            return self._choice(line(reason="outside the table's range"))

        def take(route: str) -> Choice:
            if route == STOCK:
                return self._choice(line(reason="the table chooses stock"))
            if reason := stock.objection(route, problem, self._backend.name):
                return self._choice(line(reason=reason))
            spec = catalog.routes_on(self._backend.name, problem.op)[route]
            return self._choice(
                line(route=route), self._runners.setdefault((spec, index), _Runner(spec, index))
            )

        by_state = {state: take(entry.choose_for(problem, state)) for state in (*STATES, ANY)}
        fast, slow = (by_state[state] for state in STATES)
        return fast if fast.runner is slow.runner else replace(by_state[ANY], by_state=by_state)

    def _table(self, index: int) -> Table | None:
        """The first call on a device is when CUDA can say which card that is."""
        if index not in self._tables and self._candidates:
            here = self._backend.describe(index)
            judged = [(each, each.differences(here)) for each in self._candidates]
            candidate, differences = min(judged, key=lambda pair: len(pair[1].serious))
            fits = self._selection.force or not differences.serious
            self._tables[index] = candidate.table if fits else None
            if not fits:
                text = f"GPU {index} stays on stock. {candidate.refusal(differences)} {HOW_TO_MAKE_ONE}"
                self._warn_once(index, text)
            elif differences.slight and not (self._selection.force or self._selection.warnings):
                self._warn_once("versions", candidate.caution(differences.slight))
        return self._tables.get(index)
