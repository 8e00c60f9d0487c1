"""A route for any op on the CPU, so that a sweep has something to compare without a GPU."""

from __future__ import annotations

from itertools import product
from typing import Any

import torch
from torch import Tensor

from autotune.ops.checking import reference
from autotune.ops.registry import OPS
from autotune.ops.running.routes import Route, Setup


def loop(setup: Setup) -> Route:
    """Stock on one matrix at a time."""
    function, inputs = reference(setup.spec.op).stock, OPS[setup.spec.op].inputs.values()

    def joined(parts: Any, batch: torch.Size) -> Tensor:
        if parts[0].dim() == 2:
            return torch.stack([part.mT for part in parts]).reshape(*batch, *parts[0].mT.shape).mT
        return torch.stack(parts).reshape((*batch, *parts[0].shape))

    def call(*arguments: Any) -> Any:
        pairs = [
            (tensor, len(operand.dimensions)) for tensor, operand in zip(arguments, inputs, strict=False)
        ]
        batch = torch.broadcast_shapes(*(tensor.shape[:-axes] for tensor, axes in pairs))
        whole = [tensor.expand(*batch, *tensor.shape[-axes:]) for tensor, axes in pairs]
        answers = [
            function(*(tensor[index] for tensor in whole), *arguments[len(pairs) :])
            for index in product(*map(range, batch))
        ]
        if isinstance(answers[0], Tensor):
            return joined(answers, batch)
        return tuple(joined(parts, batch) for parts in zip(*answers, strict=True))

    return Route(call)
