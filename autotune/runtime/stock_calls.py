"""The ways from a router back to the kernel that it stands in for."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor

from autotune.core.problem import Problem
from autotune.ops import stock
from autotune.ops.declaration import Op
from autotune.ops.running import layouts
from autotune.runtime import dispatcher
from autotune.runtime.calls import CallReader

_PART = 1024  # matrices


class StockCalls:
    """Make it while stock is in the dispatcher."""

    def __init__(self, op: Op, key: str, reader: CallReader) -> None:
        self._op, self._reader = op, reader
        self.holding_gil = dispatcher.stock_holding_gil(op.aten, key)
        self._by_out = dispatcher.stock_releasing_gil(op.aten)
        self.releasing_gil = self._by_out if len(op.inputs) == 1 else self._by_out_on_one_device

    def _by_out_on_one_device(self, first: Tensor, *others: Any, **keywords: Any) -> Any:
        """Only the kernel itself has stock's words for tensors on different devices."""
        for other in others[: len(self._op.inputs) - 1]:
            if other.device != first.device:
                return self.holding_gil(first, *others, **keywords)
        return self._by_out(first, *others, **keywords)

    def as_a_route(self, way: dispatcher.Override, keywords: Mapping[str, Any]) -> Callable[..., Any]:
        """`keywords` are those of the program's call."""
        others = self._reader.others_among(keywords)

        def call(*given: Any) -> Any:
            arguments, options = self._reader.as_call(given)
            return way(*arguments, **options, **others)

        return call

    def in_parts_if_need_be(
        self, problem: Problem, arguments: tuple[Any, ...], keywords: Mapping[str, Any]
    ) -> Any:
        """For a call that a route has handed over, though its batch may be too long for stock."""
        try:
            return self.releasing_gil(*arguments, **keywords)
        except RuntimeError as error:
            if problem.batch <= _PART or not stock.installed().is_failure_of_size(problem, error):
                raise
        matrices, *rest = arguments
        answers = [self._by_out(part, *rest, **keywords) for part in matrices.flatten(0, -3).split(_PART)]
        given = matrices, *map(problem.get, self._op.options)
        return layouts.as_stock_returns(self._op, given, [*map(torch.cat, zip(*answers, strict=True))])
