"""Making an op's inputs, and judging a route's answers.

Each op names a reference module. A route's arguments are the op's input tensors and then its options, in
the declared order. As in torch, one tensor stands alone and several come as a tuple. The module has:

    stock(*arguments)                          PyTorch's own call
    public(*arguments)                         only if programs call another function: that, for a bench
    make_input(problem, device, seed)          arguments to time
    check(*arguments, *results)                what is wrong with the values, or None
    input_from(matrices, problem)              arguments made from these hard matrices, on the CPU
    residuals(matrices, *arguments, *results)  by name, LAPACK's scaled residuals for each matrix
    awkward_inputs(*arguments)                 only with an `info`: arguments on which that must be stock's

Neither `make_input` nor `check` may call cuSOLVER, which would add a handle.
"""

import functools
import importlib
import math
from collections.abc import Sequence
from types import ModuleType
from typing import Any

import torch

from autotune.core.problem import Problem
from autotune.ops.checking import checks, precise
from autotune.ops.registry import OPS

_SAMPLE_MATRICES, _SAMPLE_ELEMENTS = 256, 2**18


@functools.cache
def reference(op: str) -> ModuleType:
    return importlib.import_module(OPS[op].reference)


def as_tuple(values: Any) -> tuple[Any, ...]:
    return tuple(values) if isinstance(values, tuple) else (values,)


def make_input(problem: Problem, device: torch.device, seed: int) -> tuple[Any, ...]:
    return as_tuple(reference(problem.op).make_input(problem, device, seed))


def why_wrong(op: str, arguments: Sequence[Any], answer: Any) -> str | None:
    """What is wrong with an answer to these arguments, or None."""
    results = as_tuple(answer)
    return checks.layout(OPS[op], arguments, results) or reference(op).check(*arguments, *results)


def _every(step: int, batch: torch.Tensor) -> torch.Tensor:
    """A contiguous batch gives a contiguous sample, since that can decide which LU an op returns."""
    sample = batch[(len(batch) - 1) % step :: step]
    return sample.contiguous() if batch.is_contiguous() else sample


def why_a_sample_is_wrong(op: str, arguments: Sequence[Any], answer: Any) -> str | None:
    """As `why_wrong`, inside a program. Of a long batch it checks some matrices, the last among them."""
    results = as_tuple(answer)
    if wrong := checks.layout(OPS[op], arguments, results):
        return wrong
    tensors = [each for each in (*arguments[: len(OPS[op].inputs)], *results) if each.numel()]
    batch, largest = len(tensors[0]), max(each[0].numel() for each in tensors)
    step = math.ceil(batch / max(1, min(_SAMPLE_MATRICES, _SAMPLE_ELEMENTS // largest)))
    sample = [
        _every(step, each) if isinstance(each, torch.Tensor) and each.numel() else each
        for each in (*arguments, *results)
    ]
    if reference(op).check(*sample) is None:
        return None
    with precise.WidenedProducts():  # the program may have allowed TF32, which would fail any answer
        still_wrong: str | None = reference(op).check(*sample)
    return still_wrong


def poison(answer: Any) -> None:
    """The next route may be handed this memory, and must not find a right answer in it."""
    for result in as_tuple(answer):
        result.fill_(math.nan if result.is_floating_point() or result.is_complex() else -1)
