"""A user's function as a route. It is only ever given the layouts on which a sweep has checked it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from autotune.gpu import buffers, tensors
from autotune.ops import plugins
from autotune.ops.declaration import Op, Operand
from autotune.ops.registry import OPS
from autotune.ops.running import layouts
from autotune.ops.running.calls import takes_determinant_of_transpose
from autotune.ops.running.layouts import Layout
from autotune.ops.running.routes import Route, Setup


def _batch_of(tensor: Tensor, operand: Operand) -> torch.Size:
    return tensor.shape[: -len(operand.dimensions)]


def _with_one_batch_axis(tensor: Tensor, operand: Operand, batch: torch.Size) -> Tensor:
    if len(batch) != 1 or _batch_of(tensor, operand) != batch:
        own = tensor.shape[-len(operand.dimensions) :]
        tensor = tensor.expand(*batch, *own).reshape(-1, *own)
    return (
        buffers.borrowed(tensor) if operand.column_major else tensor.resolve_conj().resolve_neg().contiguous()
    )


def _once_for_each(result: Tensor, own: torch.Size, batch: torch.Size) -> Tensor:
    """From a result for the whole batch, those for matrices of their own batch, before it was broadcast."""
    sizes = (1,) * (len(batch) - len(own)) + tuple(own)
    return result.reshape(*batch, *result.shape[1:])[tuple(map(slice, sizes))].reshape(-1, *result.shape[1:])


def _refuse_misfits(
    op: Op, expected: Sequence[Layout], batch: torch.Size, parts: Sequence[Any], of_first: torch.Size
) -> None:
    """On every call, since a sweep has checked the function only on some shapes."""
    if len(parts) != len(op.outputs) or not all(isinstance(part, Tensor) for part in parts):
        raise TypeError(f"a route for {op.name} must return tensors: {', '.join(op.outputs)}")
    for (name, operand), layout, part in zip(op.outputs.items(), expected, parts, strict=True):
        shape = (batch.numel(), *layout.shape[len(of_first if operand.is_of_first_input else batch) :])
        if not layout.is_unwanted and (part.shape, part.dtype) != (shape, layout.dtype):
            raise TypeError(
                f"its {name} is {tensors.name_of(part.dtype)} of shape {tuple(part.shape)}, "
                f"and must be {tensors.name_of(layout.dtype)} of shape {shape}"
            )


def load(setup: Setup) -> Route:
    function, op = plugins.function_of(setup.spec), OPS[setup.spec.op]
    inputs = tuple(op.inputs.values())

    def call(*arguments: Any) -> Any:
        first, *later = arguments
        if op.is_same_for_transpose and takes_determinant_of_transpose(first):
            first = first.mT  # so that the function's LU is the one that a backward pass expects
        pairs = list(zip((first, *later), inputs, strict=False))  # the options follow the tensors
        batch, *others = {_batch_of(*pair) for pair in pairs}
        if others:
            batch = torch.broadcast_shapes(batch, *others)
        answer = function(*(_with_one_batch_axis(*pair, batch) for pair in pairs), *arguments[len(pairs) :])
        parts = answer if isinstance(answer, tuple | list) else (answer,)
        expected = layouts.of_call(op, arguments)
        _refuse_misfits(op, expected, batch, parts, first.shape[:-2])
        if others and first.shape[:-2] != batch:
            parts = [
                _once_for_each(part, first.shape[:-2], batch) if operand.is_of_first_input else part
                for operand, part in zip(op.outputs.values(), parts, strict=True)
            ]
        results = tuple(map(Layout.given_to, expected, parts))
        return results if len(results) > 1 else results[0]

    return Route(call)
