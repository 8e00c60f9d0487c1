"""The tensors that a library's LU and its solve work on."""

from __future__ import annotations

import torch
from torch import Tensor

from autotune.gpu import buffers


def for_lu(matrices: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    return (
        buffers.copied(matrices),
        matrices.new_empty(matrices.shape[:-1], dtype=torch.int32),
        buffers.new_info(matrices),
    )


def for_lu_solve(lu: Tensor, pivots: Tensor, rhs: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The last is a copy, to be solved in place."""
    lu, rhs = buffers.broadcast(lu, rhs)
    if pivots.shape != lu.shape[:-1]:
        pivots = pivots.expand(lu.shape[:-1])
    return buffers.borrowed(lu), pivots.contiguous(), buffers.copied(rhs)
