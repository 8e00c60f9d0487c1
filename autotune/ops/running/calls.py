"""What problem a call poses, read from its arguments by the op's declaration."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from autotune.core.axes import LEFT, N, Option, Value
from autotune.core.names import DTYPES
from autotune.core.problem import Problem
from autotune.gpu.tensors import name_of
from autotune.interruptions import ignoring
from autotune.ops.declaration import Op

MISMATCH = "the arguments do not go together"


def forms_of(op: Op, arguments: Sequence[Any]) -> dict[Option, Value]:
    """A route's arguments end in its op's forms. It gets none if all have their defaults."""
    given = arguments[len(op.inputs) + len(op.options) :]
    return dict(zip(op.forms, given or [form.default for form in op.forms], strict=True))


def has_vector(op: Op, arguments: Sequence[Any]) -> bool:
    """Whether the right-hand side is one. As in NumPy, it is if it looks like one."""
    if op.rhs_at is None or not [*op.inputs.values()][op.rhs_at].may_be_vector:
        return False
    return bool(arguments[op.rhs_at].dim() == 1 or arguments[op.rhs_at].shape == arguments[0].shape[:-1])


def takes_determinant_of_transpose(matrices: Tensor) -> bool:
    """Whether stock does, and so whose LU a backward pass expects."""
    return matrices.is_contiguous() and not matrices.is_complex()


def with_columns(op: Op, arguments: Sequence[Any]) -> list[Tensor]:
    """The input tensors, with a view of the right-hand side in which each is a column."""
    tensors, at = list(arguments[: len(op.inputs)]), op.rhs_at
    if at is not None and has_vector(op, arguments):
        tensors[at] = tensors[at].unsqueeze(-1)
    elif at is not None and not forms_of(op, arguments).get(LEFT, True) and tensors[at].dim() > 1:
        tensors[at] = tensors[at].mT
    return tensors


def batch_shape(op: Op, arguments: Sequence[Any]) -> torch.Size | None:
    """Of the result. None if the matrices do not broadcast."""
    pairs = zip(op.inputs.values(), with_columns(op, arguments), strict=True)
    first, *others = (tensor for operand, tensor in pairs if operand.is_matrix)
    if all(other.shape[:-2] == first.shape[:-2] for other in others):
        shape: torch.Size = first.shape[:-2]
        return shape
    with ignoring(RuntimeError):  # `torch.broadcast_shapes` would import sympy, which takes a second
        shape = torch.broadcast_tensors(*(each[..., :0, :0] for each in (first, *others)))[0].shape[:-2]
        return shape
    return None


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
    if has_vector(op, arguments) and not forms_of(op, arguments).get(LEFT, True):
        return MISMATCH
    tensors, options = with_columns(op, arguments), arguments[len(op.inputs) :][: len(op.options)]
    for operand, tensor in zip(op.inputs.values(), tensors, strict=True):
        if operand.has_as_many_dimensions and tensor.dim() != tensors[0].dim():
            return "the arguments differ in their number of dimensions"
    dtype = name_of(tensors[0].dtype)
    if dtype not in DTYPES:
        return f"the dtype is {dtype}"
    for option, value in zip(op.options, options, strict=True):
        if value not in option.values:
            return f"{option.name} is {value}"
    values = _sizes(op, tensors)
    if isinstance(values, str):
        return values
    batch = batch_shape(op, arguments)
    if batch is None:
        return MISMATCH
    if not all(tensor.numel() for tensor in tensors):
        return "empty"
    values |= zip(op.options, options, strict=True)
    return op.problem(dtype, int(values[N]), batch.numel(), values)
