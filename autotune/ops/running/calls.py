"""What problem a call poses, read from its arguments by the op's declaration."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from autotune.core.axes import N, Value
from autotune.core.names import DTYPES
from autotune.core.problem import Problem
from autotune.gpu.tensors import name_of
from autotune.ops.declaration import Op

MISMATCH = "the arguments do not go together"


def batch_shape(op: Op, arguments: Sequence[Any]) -> torch.Size | None:
    """Of the result. None if the matrices do not broadcast."""
    first, *others = (
        tensor for operand, tensor in zip(op.inputs.values(), arguments, strict=False) if operand.is_matrix
    )
    if all(other.shape[:-2] == first.shape[:-2] for other in others):
        shape: torch.Size = first.shape[:-2]
        return shape
    try:  # `torch.broadcast_shapes` would import sympy, which takes a second
        shape = torch.broadcast_tensors(*(each[..., :0, :0] for each in (first, *others)))[0].shape[:-2]
    except RuntimeError:
        return None
    return shape


def _sizes(op: Op, tensors: Sequence[Tensor]) -> dict[Any, Value] | str:
    """By axis. Or why the tensors have none."""
    sizes: dict[Any, Value] = {}
    first = tensors[0]
    for operand, tensor in zip(op.inputs.values(), tensors, strict=True):
        count, is_square = len(operand.dimensions), operand.dimensions == (N, N)
        if tensor.dim() < count or (is_square and tensor.shape[-1] != tensor.shape[-2]):
            return "not square matrices" if is_square else MISMATCH
        batch, own = tensor.shape[: tensor.dim() - count], tensor.shape[tensor.dim() - count :]
        dtype = getattr(torch, operand.dtype) if operand.dtype else first.dtype
        if (
            (tensor.dtype, tensor.device) != (dtype, first.device)
            or any(
                sizes.setdefault(axis, size) != size
                for axis, size in zip(operand.dimensions, own, strict=True)
            )
            or not (operand.is_matrix or batch == first.shape[:-2])  # it belongs to the first matrix
        ):
            return MISMATCH
    return sizes


def problem_of(op: Op, arguments: Sequence[Any]) -> Problem | str:
    """From a route's arguments. A wrong call gets a reason instead, so that stock raises its error."""
    tensors, options = list(arguments[: len(op.inputs)]), arguments[len(op.inputs) :]
    for at, operand in enumerate(op.inputs.values()):
        if operand.may_be_vector and tensors[at].dim() != tensors[0].dim():
            if tensors[at].shape != tensors[0].shape[:-1]:
                return "the arguments differ in their number of dimensions"
            tensors[at] = tensors[at].unsqueeze(-1)
    dtype = name_of(tensors[0].dtype)
    if dtype not in DTYPES:
        return f"the dtype is {dtype}"
    for option, value in zip(op.options, options, strict=True):
        if value not in option.values:
            return f"{option.name} is {value}"
    values = _sizes(op, tensors)
    if isinstance(values, str):
        return values
    batch = batch_shape(op, tensors)
    if batch is None:
        return MISMATCH
    if not all(tensor.numel() for tensor in tensors):
        return "empty"
    values |= zip(op.options, options, strict=True)
    return op.problem(dtype, int(values[N]), batch.numel(), values)
