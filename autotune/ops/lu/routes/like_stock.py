"""How the installed PyTorch would factor a call's matrices. Every route asks, so the answers are kept."""

from __future__ import annotations

import functools

import torch

from autotune.core.problem import Problem
from autotune.gpu.tensors import name_of
from autotune.ops.lu.stock import Factoring, Lu
from autotune.ops.stock import installed


@functools.lru_cache(maxsize=1024)
def stocks_lu(behaviour: Factoring, shape: torch.Size, dtype: torch.dtype) -> Lu:
    return behaviour.lu(installed().build, Problem("", name_of(dtype), shape[-1], shape[:-2].numel()))
