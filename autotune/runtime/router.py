"""The kernels that stand in for PyTorch's on one kind of device. Each kind of call is decided once."""

from __future__ import annotations

import threading
import time
from collections.abc import Hashable
from dataclasses import replace
from typing import Any

from torch import Tensor

from autotune.errors import CapturingError, PastLimitError, describe, is_out_of_memory
from autotune.ops import catalog
from autotune.routes import Route
from autotune.runtime import dispatcher
from autotune.runtime.backends import CAPTURING, Cpu
from autotune.runtime.calls import Overload
from autotune.runtime.choices import Choice, Chooser, Runner
from autotune.runtime.selection import Selection
from autotune.runtime.tally import Count, Line, Tally

MAX_CHOICES = 20_000  # remembered for each op
# No failure is taken to last for good. A route rests after one, for twice as long each time in a row.
FIRST_REST_S, LONGEST_REST_S = 1.0, 600.0
_SYNC_REFUSED = "called a synchronizing CUDA operation"  # under `torch.cuda.set_sync_debug_mode("error")`


class _Thread(threading.local):
    in_route = False  # a route's own calls go to stock


class Router:
    def __init__(self, backend: Cpu, selection: Selection, tally: Tally) -> None:
        self.chooser = Chooser(backend, selection, tally)
        self._backend, self._tally, self._thread = backend, tally, _Thread()
        self._choices: dict[str, dict[Hashable, Choice]] = {op: {} for op in catalog.OPS}
        # By shapes and dtype: the way to stock where those have no route, or to a specialised route.
        self._short_ways: dict[str, dict[Hashable, dispatcher.Kernel]] = {op: {} for op in catalog.OPS}
        self.forget()

    def forget(self) -> None:
        """After a fork, where another thread may have held the lock."""
        self._lock = threading.RLock()
        for op in catalog.OPS:
            self._clear(op)

    def _clear(self, op: str) -> None:
        self._choices[op].clear()
        self._short_ways[op].clear()

    def kernel(self, overload: Overload) -> dispatcher.Kernel:
        """Call this while stock is in the dispatcher.

        Stock pushes this code out of the processor's caches, so each look at a tensor costs a microsecond.
        """
        read, choices, thread = overload.read, self._choices[overload.op], self._thread
        short_ways, second = self._short_ways[overload.op], overload.second_matrix_at
        quickly = dispatcher.present_kernel(overload.name, self._backend.name.upper())
        without_gil = dispatcher.stock_without_gil(overload.name)

        def of_one_matrix(matrices: Tensor, **options: Any) -> Any:
            kind = matrices.shape, matrices.dtype
            if not options and (way := short_ways.get(kind)):
                return way(matrices)
            return decided(kind, (matrices,), options)

        def of_any_arguments(*arguments: Any, **options: Any) -> Any:
            first = arguments[0]
            kind = first.shape, first.dtype, second and arguments[second].shape
            if not options and (way := short_ways.get(kind)):
                return way(*arguments)
            return decided(kind, arguments, options)

        def decided(kind: Hashable, arguments: tuple[Any, ...], options: dict[str, Any]) -> Any:
            if thread.in_route:
                return without_gil(*arguments, **options)
            key, given = read(kind, *arguments, **options)
            if (choice := choices.get(key)) is None:
                choice = self._remember(overload, key, given, options)
                problem = choice.line.problem
                if problem and not self._tally.is_kept and self.chooser.is_always_stock(problem):
                    short_ways[kind] = quickly if choice.is_quick else without_gil
            # A short way is known by its kind alone, so it serves the call that has nothing else to it.
            may_go_short = not (choice.by_state or options) and len(arguments) == 1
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
                    route = choice.runner.route
                    if may_go_short and route and route.specialised and kind not in short_ways:
                        call = self._backend.run(choice.runner.index, route.specialised, arguments)
                        short_ways[kind] = short_way(kind, call, choice.runner.index, choice.count)
                    return result
            return without_gil(*arguments, **options)

        def short_way(kind: Hashable, call: dispatcher.Kernel, index: int, count: Count) -> dispatcher.Kernel:
            is_ready = self._backend.is_ready_for(index)

            def way(matrices: Tensor, *rest: Any) -> Any:
                if not (rest or thread.in_route) and is_ready(matrices):
                    try:
                        result = call(matrices)
                    except Exception:  # the long way meets it again, and knows what to do
                        short_ways.pop(kind, None)
                    else:
                        count[0] += 1
                        return result
                return decided(kind, (matrices, *rest), {})

            return way

        return of_one_matrix if overload.takes_one_argument else of_any_arguments

    def _attempt(self, choice: Choice, runner: Runner, given: tuple[Any, ...]) -> Any:
        """None where stock must do it after all."""
        backend, spec = self._backend, runner.spec
        is_resting = runner.resumes_at and time.monotonic() < runner.resumes_at
        reason = f"{spec.name} failed" if is_resting else backend.why_ineligible(spec)
        if reason is None:
            self._thread.in_route = True
            try:
                result = backend.run(runner.index, (runner.route or self._load(runner)).call, given)
            except Exception as error:
                reason = self._after_failure(runner, error)
            else:
                runner.rest_s = runner.resumes_at = 0.0
                choice.count[0] += 1
                return result
            finally:
                self._thread.in_route = False
        self._tally.count_of(replace(choice.line, route="", reason=reason))[0] += 1
        return None

    def _load(self, runner: Runner) -> Route:
        with self._lock:
            runner.route = runner.route or self._backend.run(runner.index, self._backend.load, (runner.spec,))
            return runner.route

    def _after_failure(self, runner: Runner, error: Exception) -> str:
        if isinstance(error, CapturingError):
            return CAPTURING
        if isinstance(error, PastLimitError):
            return f"past the limits of {runner.spec.name} on this card"
        if _SYNC_REFUSED in str(error):
            return f"{runner.spec.name} would wait, and the sync debug mode forbids it"
        label = runner.spec.label
        if is_out_of_memory(error) or self._backend.is_short_of_memory(runner.index):
            self.chooser.warn_once(
                (label, "memory"), f"The route {label} ran out of memory. Such calls go to stock."
            )
            return f"{runner.spec.name} ran out of memory"
        runner.rest_s = min(2 * runner.rest_s or FIRST_REST_S, LONGEST_REST_S)
        runner.resumes_at = time.monotonic() + runner.rest_s
        self.chooser.warn_once(
            label,
            f"The route {label} failed, and its calls go to stock until it works again: {describe(error)}. "
            "A new sweep leaves out the routes that fail.",
        )
        return f"{runner.spec.name} failed"

    def _remember(
        self, overload: Overload, key: Hashable, given: tuple[Any, ...], options: dict[str, Any]
    ) -> Choice:
        with self._lock:
            choices, problem = self._choices[overload.op], overload.problem(given, options)
            if len(choices) >= MAX_CHOICES:
                self._clear(overload.op)
            if isinstance(problem, str):
                choice = self.chooser.counted(Line(overload.op, self._backend.name, reason=problem))
            else:
                choice = self.chooser.choose(problem, given[0].get_device())
            choices[key] = choice
            return choice
