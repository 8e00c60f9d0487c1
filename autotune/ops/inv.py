"""Inputs for the inverse and the check of its answer. Neither calls cuSOLVER, which would add a handle."""

from __future__ import annotations

import math

import torch
from torch import Tensor

from autotune.problem import Problem


def make_input(problem: Problem, device: torch.device, seed: int) -> Tensor:
    """Well-conditioned matrices, all different, that cannot be factored without pivoting."""
    n = problem.n
    generator = torch.Generator(device).manual_seed(seed)
    matrices = torch.empty(problem.batch, n, n, dtype=getattr(torch, problem.dtype), device=device)
    matrices.uniform_(-(n**-0.5), n**-0.5, generator=generator)
    # A heavy diagonal with its rows rolled by one, and a zero where the first pivot would be.
    matrices.diagonal(-1, 1, 2).add_(3)
    matrices[:, 0, -1].add_(3)
    if n > 1:
        matrices[:, 0, 0].zero_()
    return matrices


def wrong_matrices(matrices: Tensor, inverse: Tensor, info: Tensor) -> str | None:
    """What is wrong with this answer, or None."""
    if inverse.shape != matrices.shape or inverse.dtype != matrices.dtype or not inverse.mT.is_contiguous():
        return "the result is not a column-major tensor like the input"
    if info.shape != matrices.shape[:-2] or info.dtype != torch.int32:
        return "info is not one int32 for each matrix"
    residual = matrices @ inverse
    residual.diagonal(0, -2, -1).sub_(1)
    # Ten times what a sound LU leaves on these inputs, and below what TF32 leaves.
    tolerance = 32 * math.sqrt(matrices.shape[-1]) * torch.finfo(matrices.dtype).eps
    sound = (residual.abs_().amax((-2, -1)) <= tolerance) & (info == 0)
    if bool(sound.all()):
        return None
    bad = (~sound).flatten().nonzero()
    return f"{len(bad)} of {sound.numel()} matrices are wrong, the first at index {int(bad[0])}"


def awkward_inputs(matrices: Tensor) -> dict[str, Tensor]:
    """Inputs on which a route's `info` must be stock's. Only the last matrix of each is spoilt."""
    zero_row, with_nan = matrices.clone(), matrices.clone()
    middle = matrices.shape[-1] // 2
    zero_row[-1, middle] = 0
    with_nan[-1, middle, middle] = math.nan
    return {"a zero row": zero_row, "NaN": with_nan}
