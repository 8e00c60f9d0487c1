"""A route for any op on the CPU, so that a sweep has something to compare without a GPU."""

from __future__ import annotations

from itertools import product
from typing import Any

import torch

from autotune.ops.checking import as_tuple, reference
from autotune.ops.registry import OPS
from autotune.ops.running import layouts
from autotune.ops.running.routes import Route, Setup, leave_to_stock_unless_finite


def loop(setup: Setup) -> Route:
    """Stock on one matrix at a time."""
    function, op = reference(setup.spec.op).stock, OPS[setup.spec.op]

    def call(*arguments: Any) -> Any:
        if op.leaves_flaws_to_stock:
            leave_to_stock_unless_finite(*arguments)
        pairs = [
            (t, len(operand.dimensions)) for t, operand in zip(arguments, op.inputs.values(), strict=False)
        ]
        batch = torch.broadcast_shapes(*(tensor.shape[:-axes] for tensor, axes in pairs))
        whole = [tensor.expand(*batch, *tensor.shape[-axes:]) for tensor, axes in pairs]
        answers = [
            as_tuple(function(*(tensor[index] for tensor in whole), *arguments[len(pairs) :]))
            for index in product(*map(range, batch))
        ]
        results = layouts.as_stock_returns(op, arguments, [*map(torch.stack, zip(*answers, strict=True))])
        return results if len(results) > 1 else results[0]

    return Route(call)
