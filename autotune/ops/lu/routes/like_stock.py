"""How the installed PyTorch would factor a call's matrices. Every route asks, so the answers are kept."""

from __future__ import annotations

import functools

import torch
from torch import Tensor

from autotune.core.problem import Problem
from autotune.gpu.tensors import name_of
from autotune.ops.lu.stock import SOLVING_BY_LU, Factoring, Lu
from autotune.ops.stock import installed


@functools.lru_cache(maxsize=1024)
def stocks_lu(behaviour: Factoring, shape: torch.Size, dtype: torch.dtype) -> Lu:
    return behaviour.lu(installed().build, Problem("", name_of(dtype), shape[-1], shape[:-2].numel()))


# A backward pass reads the LU that its op returned. With the wrong one, the gradients are wrong in silence.


def solves_by_transpose(matrices: Tensor) -> bool:
    return matrices.is_contiguous() and stocks_lu(SOLVING_BY_LU, matrices.shape, matrices.dtype).of_transpose
