"""A route on the CPU, so that a sweep has something to compare without a GPU."""

from __future__ import annotations

import torch
from torch import Tensor

from autotune.ops.running.routes import Route, Setup


def _one_at_a_time(matrices: Tensor) -> Tensor:
    """Each goes in twice, since stock gives a single matrix a shorter series, and is then less accurate."""
    flat, result = matrices.view(-1, *matrices.shape[-2:]), matrices.new_empty(matrices.shape)
    for matrix, own in zip(flat, result.view(flat.shape), strict=True):
        own.copy_(torch.linalg.matrix_exp(matrix.expand(2, -1, -1))[0])
    return result


def loop(setup: Setup) -> Route:
    return Route(_one_at_a_time)
