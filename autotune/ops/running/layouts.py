"""How stock lays out each result of a call, worked out from the op's declaration."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from autotune.core.axes import LEFT
from autotune.core.problem import Problem
from autotune.gpu import tensors
from autotune.ops.declaration import Op, Operand
from autotune.ops.running import calls


@dataclass(frozen=True)
class Layout:
    shape: tuple[int, ...]
    strides: tuple[int, ...]  # stock's even on an axis of size 1, which a compiled program checks
    dtype: torch.dtype
    order: str = ""  # for a matrix, in words
    is_conjugated: bool = False  # lazily, as by `mH`

    def __str__(self) -> str:
        return f"{self.order} {tensors.name_of(self.dtype)} of shape {self.shape}".strip()

    @property
    def is_unwanted(self) -> bool:
        """Stock returns an empty tensor in the place of a result that the call does not ask for."""
        return self.shape == (0,)

    def describes(self, result: Tensor) -> bool:
        if (result.shape, result.dtype) != (self.shape, self.dtype):
            return False
        steps = zip(self.shape, self.strides, result.stride(), strict=True)
        return not self.order or all(size < 2 or own == theirs for size, own, theirs in steps)

    def empty(self, device: torch.device) -> Tensor:
        result = torch.empty_strided(self.shape, self.strides, dtype=self.dtype, device=device)
        torch._C._set_conj(result, self.is_conjugated)
        return result

    def holding(self, values: Tensor) -> Tensor:
        """These values, which have its shape. They are copied unless they are laid out so already."""
        own = values.stride(), values.is_conj(), values.is_neg()
        return (
            values
            if own == (self.strides, self.is_conjugated, False)
            else self.empty(values.device).copy_(values)
        )

    def given_to(self, result: Tensor) -> Tensor:
        """The values of a result that may have any strides, and one batch axis in place of the call's."""
        if self.is_unwanted:
            return self.empty(result.device)
        if (result.shape, result.stride()) != (self.shape, self.strides):
            own = self.shape[len(self.shape) - result.dim() + 1 :]
            if result.shape[1:] != own or result.numel() != torch.Size(self.shape).numel():
                return result  # for a check to refuse
            result = result.reshape(self.shape)
        is_laid_out = self.describes(result) if self.order else result.is_contiguous()
        if is_laid_out and result.is_conj() == self.is_conjugated and not result.is_neg():
            return result if result.stride() == self.strides else result.as_strided(self.shape, self.strides)
        return self.empty(result.device).copy_(result) if result.dtype == self.dtype else result


def _of_output(operand: Operand, problem: Problem, batch: torch.Size, on_gpu: bool) -> Layout:
    dtype = getattr(torch, operand.dtype_for(problem.dtype))
    if not operand.is_wanted(problem):
        return Layout((0,), (1,), dtype)
    shape = torch.Size((*batch, *operand.shape_for(problem)))
    if operand.is_adjoint_on_gpu and on_gpu:
        return Layout(tuple(shape), tensors.dense(shape), dtype, "row-major", dtype.is_complex)
    if operand.is_row_major_on_gpu and on_gpu:
        return Layout(tuple(shape), tensors.dense(shape), dtype, "row-major")
    if not operand.column_major:
        return Layout(tuple(shape), tensors.dense(shape), dtype)
    whole = torch.Size((*batch, operand.column_pitch(problem), shape[-1]))
    return Layout(tuple(shape), tensors.column_major(whole), dtype, "column-major")


def problem_and_batch(op: Op, arguments: Sequence[Any]) -> tuple[Problem, torch.Size]:
    problem, batch = calls.problem_of(op, arguments), calls.batch_shape(op, arguments)
    if isinstance(problem, str) or batch is None:
        raise ValueError(f"these are no arguments for {op.name}: {problem}")
    return problem, batch


def _is_beside_adjoint(matrices: Tensor, batch: torch.Size) -> bool:
    return matrices.is_conj() and matrices.expand(*batch, -1, -1).mT.is_contiguous()


def _of_solution(layout: Layout, op: Op, arguments: Sequence[Any]) -> Layout:
    """From its layout in the default form."""
    operand, dtype, shape = next(iter(op.outputs.values())), layout.dtype, torch.Size(layout.shape)
    if calls.has_vector(op, arguments):  # stock takes the last batch dimension for the rows
        shape = shape[:-1]
        return Layout(
            tuple(shape),
            tensors.column_major(shape) if len(shape) > 1 else (1,),
            dtype,
            "column-major",
        )
    if not calls.forms_of(op, arguments).get(LEFT, True):
        shape = torch.Size((*shape[:-2], shape[-1], shape[-2]))
        if operand.is_adjoint_on_the_right:
            return Layout(tuple(shape), tensors.dense(shape), dtype, "row-major", dtype.is_complex)
        layout = replace(layout, shape=tuple(shape), strides=tensors.column_major(shape))
    if operand.is_row_major_beside_adjoint and _is_beside_adjoint(arguments[0], shape[:-2]):
        return Layout(tuple(shape), tensors.dense(shape), dtype, "row-major")
    return layout


def of_arguments(
    op: Op, arguments: Sequence[Any], problem: Problem, batch: torch.Size, *, on_gpu: bool
) -> tuple[Layout, ...]:
    solution, *others = (
        _of_output(each, problem, arguments[0].shape[:-2] if each.is_of_first_input else batch, on_gpu)
        for each in op.outputs.values()
    )
    return _of_solution(solution, op, arguments) if op.forms else solution, *others


_of_signature: dict[tuple[Any, ...], tuple[Layout, ...]] = {}
_MAX_SIGNATURES = 1024


def of_call(op: Op, arguments: Sequence[Any]) -> tuple[Layout, ...]:
    """From a route's arguments. Reading them takes longer than a small kernel, so it is done once."""
    first = arguments[0]
    shapes = (getattr(each, "shape", each) for each in arguments)
    signature = op.name, first.dtype, first.is_cuda, first.is_conj() and first.stride(), *shapes
    if (found := _of_signature.get(signature)) is None:
        if len(_of_signature) >= _MAX_SIGNATURES:
            _of_signature.clear()
        found = of_arguments(op, arguments, *problem_and_batch(op, arguments), on_gpu=first.is_cuda)
        _of_signature[signature] = found
    return found


def as_stock_returns(op: Op, arguments: Sequence[Any], results: Sequence[Tensor]) -> tuple[Tensor, ...]:
    """From results that have one batch axis. One that the call does not want may be any tensor."""
    return tuple(each.given_to(result) for each, result in zip(of_call(op, arguments), results, strict=True))
