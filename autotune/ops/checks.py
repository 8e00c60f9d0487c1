"""What the ops' checks share. Each gives what is wrong, or None."""

from __future__ import annotations

import math

import torch
from torch import Tensor


def layout(result: Tensor, like: Tensor) -> str | None:
    if result.shape != like.shape or result.dtype != like.dtype or not result.mT.is_contiguous():
        return "the result is not a column-major tensor like the input"
    return None


def info_layout(info: Tensor, matrices: Tensor) -> str | None:
    if info.shape != matrices.shape[:-2] or info.dtype != torch.int32:
        return "info is not one int32 for each matrix"
    return None


def residual(difference: Tensor, info: Tensor | None = None) -> str | None:
    # Ten times what a sound factorisation leaves on these inputs, and below what TF32 leaves.
    tolerance = 32 * math.sqrt(difference.shape[-2]) * torch.finfo(difference.dtype).eps
    sound = difference.abs().amax((-2, -1)) <= tolerance
    if info is not None:
        sound &= info == 0
    if bool(sound.all()):
        return None
    bad = (~sound).flatten().nonzero()
    return f"{len(bad)} of {sound.numel()} matrices are wrong, the first at index {int(bad[0])}"


def less_identity(product: Tensor) -> Tensor:
    product.diagonal(0, -2, -1).sub_(1)
    return product


def times_factored(factor: Tensor, upper: bool, columns: Tensor) -> Tensor:
    """The matrix that has this Cholesky factor, times `columns`."""
    lower = factor.mH if upper else factor
    return lower @ (lower.mH @ columns)
