"""What stands in for one of PyTorch's kernels: it sends each call to a route, or on to stock.

A call's signature is the shapes and dtypes of its tensors, and its other arguments. Each kind of call is
decided once. Where the signature alone settles it, later calls take a fast path, which skips all else. That
matters because stock pushes this code out of the processor's caches between calls, so that each look at a
tensor costs up to a microsecond.
"""

from __future__ import annotations

import functools
import time
from collections.abc import Callable, Hashable
from typing import Any

from torch import Tensor
from torch.cuda import OutOfMemoryError

from autotune.core.problem import Problem
from autotune.ops.declaration import Op
from autotune.runtime import dispatcher, signatures
from autotune.runtime.attempts import Attempts
from autotune.runtime.backends import Backend
from autotune.runtime.calls import CHECK_ERRORS, CallReader
from autotune.runtime.choices import Choice, Chooser
from autotune.runtime.tally import Count, Line

MAX_CHOICES = 20_000  # that are remembered
Arguments = tuple[Any, ...]
Keywords = dict[str, Any]


def _decline(signature: Hashable, arguments: Arguments, keywords: Keywords) -> None:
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
        self._fast_paths: dict[Hashable, dispatcher.Override] = {}  # by signature
        self.override = signatures.looking_up(len(op.inputs), self._fast_paths, self._route)
        # Stock's kernel must never see a conjugated view, so these paths end in a route or in None.
        self._paths_for_views: dict[Hashable, dispatcher.Override] = {}
        self.offer_conjugated = signatures.looking_up(len(op.inputs), self._paths_for_views, _decline)

    def forget(self) -> None:
        self._choices.clear()
        self._fast_paths.clear()
        self._paths_for_views.clear()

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
            fast_path = functools.partial(self._fast_path_to, call, signature, device, choice.count)
            self._fast_paths[signature] = fast_path(otherwise=self._route)
            if choice.target.spec.takes_every_form:
                self._paths_for_views[signature] = fast_path(otherwise=_decline)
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
                    self._fast_paths[signature] = self._fast_path_to_stock(problem, signature, device)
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

    def _fast_path_to_stock(self, problem: Problem, signature: Hashable, device: int) -> dispatcher.Override:
        stock = self._stock_for(problem)

        def on_this_device(*arguments: Any, **keywords: Any) -> Any:
            is_here = arguments[0].get_device() == device
            return stock(*arguments, **keywords) if is_here else self._route(signature, arguments, keywords)

        return stock if self._backend.has_one_device() else on_this_device

    def _fast_path_to(
        self,
        call: Callable[..., Any],
        signature: Hashable,
        device: int,
        count: Count,
        otherwise: signatures.LongWay,
    ) -> dispatcher.Override:
        tensor_count, thread = self._tensor_count, self._thread
        is_ready = self._backend.is_ready_for(device)

        def fast_path(*arguments: Any, **keywords: Any) -> Any:
            tensors = arguments[:tensor_count]
            if not thread.in_route and is_ready(tensors):
                try:
                    result = call(*tensors)
                except Exception:  # `_route` meets it again, and knows what to do
                    self._fast_paths.pop(signature, None)
                else:
                    count[0] += 1
                    return result
            return otherwise(signature, arguments, keywords)

        return fast_path
