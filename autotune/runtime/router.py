"""What stands in for one of PyTorch's kernels: it sends each call to a route, or on to stock.

Each kind of call is decided once. Where its signature alone settles it, later calls take a fast path, which
skips all else. That matters because stock pushes this code out of the processor's caches between calls, so
that each look at a tensor costs up to a microsecond.
"""

from __future__ import annotations

import functools
import time
from collections.abc import Hashable
from typing import Any

from torch import Tensor
from torch.cuda import OutOfMemoryError

from autotune.core.problem import Problem
from autotune.ops.declaration import Op
from autotune.runtime import dispatcher, fast_paths
from autotune.runtime.attempts import Attempts
from autotune.runtime.backends import Backend
from autotune.runtime.calls import CHECK_ERRORS, CallReader
from autotune.runtime.choices import Choice, Chooser
from autotune.runtime.fast_paths import FastPath
from autotune.runtime.tally import Line

MAX_CHOICES = 20_000  # that are remembered
Arguments = tuple[Any, ...]
Keywords = dict[str, Any]


def _decline(*arguments: Any) -> None:
    return None


class Router:
    """For one op on one kind of device. Make it while stock is in the dispatcher."""

    def __init__(
        self, op: Op, backend: Backend, chooser: Chooser, attempts: Attempts, *, signs_cancel: bool = False
    ) -> None:
        """With `signs_cancel`, it is for calls whose vectors the program will never see."""
        self._signs_cancel = signs_cancel
        self._op, self._backend, self._chooser, self._attempts = op, backend, chooser, attempts
        self._thread = attempts.thread
        self.reader = CallReader(op)
        self._tensor_count = len(op.inputs)
        self._stock_holding_gil = dispatcher.stock_holding_gil(op.aten, backend.name.upper())
        self._stock_releasing_gil = dispatcher.stock_releasing_gil(op.aten)
        self._choices: dict[Hashable, Choice] = {}
        self._fast_paths: dict[Hashable, FastPath] = {}  # by signature
        self.override = fast_paths.looking_up(len(op.inputs), self._fast_paths, self._route)
        # Stock's kernel must never see a conjugated view, so these paths end in a route or in None.
        self._paths_for_views: dict[Hashable, FastPath] = {}
        self.offer_conjugated = fast_paths.looking_up(len(op.inputs), self._paths_for_views, _decline)

    def forget(self) -> None:
        self._choices.clear()
        self._fast_paths.clear()
        self._paths_for_views.clear()

    def _forget(self, signature: Hashable) -> None:
        self._fast_paths.pop(signature, None)
        self._paths_for_views.pop(signature, None)

    def _route(self, signature: Hashable, arguments: Arguments, keywords: Keywords) -> Any:
        if self._thread.in_route:
            return self._stock_releasing_gil(*arguments, **keywords)
        count, device = self._tensor_count, arguments[0].get_device()
        key = signature, *map(Tensor.get_device, arguments[:count])
        choice = self._choices.get(key)
        if choice is None or (choice.review_at and time.monotonic() >= choice.review_at):
            choice = self._decide(key, signature, arguments, keywords)
        may_go_fast = not (choice.by_state or choice.review_at or CHECK_ERRORS in keywords)
        if choice.by_state:
            choice = choice.by_state[self._backend.state(device)]

        if choice.target is None:
            if choice.may_run_out:
                return self._on_stock_while_memory_lasts(choice, key, signature, arguments, keywords)
            choice.count[0] += 1
            if choice.may_hold_gil and CHECK_ERRORS not in keywords:
                return self._stock_holding_gil(*arguments, **keywords)
            return self._stock_releasing_gil(*arguments, **keywords)

        given = arguments[:count] + choice.options
        result = self._attempts.run(choice, choice.target, given)
        # For an error stock is asked again, so that the error is stock's own to the letter.
        if result is None or (CHECK_ERRORS in keywords and result[self._op.info_at].any()):
            return self._stock_releasing_gil(*arguments, **keywords)
        route = choice.target.route
        if may_go_fast and route and route.specialised and signature not in self._fast_paths:
            call = self._backend.run(device, route.specialised, given)
            is_ready, forget = self._backend.is_ready_for(device, count), lambda: self._forget(signature)
            way = functools.partial(fast_paths.to_a_route, count, call, choice.count, self._thread, is_ready)
            self._fast_paths[signature] = way(self._long_way(signature, arguments, keywords), forget)
            if choice.target.spec.takes_every_form:
                self._paths_for_views[signature] = way(_decline, forget)
        return result

    def _on_stock_while_memory_lasts(
        self, choice: Choice, key: Hashable, signature: Hashable, arguments: Arguments, keywords: Keywords
    ) -> Any:
        try:
            result = self._stock_releasing_gil(*arguments, **keywords)
        except OutOfMemoryError:
            assert choice.line.problem
            with self._attempts.lock:
                device = arguments[0].get_device()
                self._choices[key] = self._chooser.choose(choice.line.problem, device, stock_ran_out=True)
        else:
            choice.count[0] += 1
            return result
        return self._route(signature, arguments, keywords)

    def _decide(self, key: Hashable, signature: Hashable, arguments: Arguments, keywords: Keywords) -> Choice:
        with self._attempts.lock:
            if len(self._choices) >= MAX_CHOICES:
                self.forget()
            problem = self.reader.problem_of(arguments, keywords)
            if isinstance(problem, str):
                choice = self._chooser.counted(Line(self._op.name, self._backend.name, reason=problem))
            else:
                device = arguments[0].get_device()
                choice = self._choose(problem, device, self.reader.forms_of(arguments, keywords))
                if CHECK_ERRORS not in keywords and self._chooser.may_pass_uncounted(choice):
                    self._fast_paths[signature] = self._fast_path_to_stock(
                        problem, signature, arguments, keywords
                    )
            self._choices[key] = choice
            return choice

    def _choose(self, problem: Problem, device: int, forms: Arguments) -> Choice:
        stock = self._stock_for(problem)

        def stock_as_a_route(*given: Any) -> Any:
            arguments, keywords = self.reader.as_call(given)
            return stock(*arguments, **keywords)

        self._thread.in_route = True  # for the calls that learning makes
        try:
            return self._chooser.choose(
                problem, device, stock_as_a_route, forms=forms, signs_cancel=self._signs_cancel
            )
        finally:
            self._thread.in_route = False

    def _stock_for(self, problem: Problem) -> dispatcher.Override:
        return self._stock_holding_gil if self._chooser.may_hold_gil(problem) else self._stock_releasing_gil

    def _long_way(self, signature: Hashable, arguments: Arguments, keywords: Keywords) -> FastPath:
        """For other tensors with this call's signature."""
        rest = arguments[self._tensor_count :]
        return lambda *tensors: self._route(signature, tensors + rest, keywords)

    def _fast_path_to_stock(
        self, problem: Problem, signature: Hashable, arguments: Arguments, keywords: Keywords
    ) -> FastPath:
        stock = fast_paths.to_stock(self._stock_for(problem), arguments[self._tensor_count :], keywords)
        device, long_way = arguments[0].get_device(), self._long_way(signature, arguments, keywords)

        def on_this_device(*tensors: Tensor) -> Any:
            return (stock if tensors[0].get_device() == device else long_way)(*tensors)

        return stock if self._backend.has_one_device() else on_this_device
