"""`torch.linalg.det(matrices)`, with the LU that it keeps for the backward pass."""

from __future__ import annotations

import torch
from torch import Tensor

from autotune.core.problem import Problem
from autotune.ops.checking import precise
from autotune.ops.lu.reference import determinants

stock, public, make_input = torch._linalg_det, torch.linalg.det, determinants.make_input


def _error(determinant: Tensor, lu: Tensor, pivots: Tensor) -> Tensor:
    """Relative, down to where the determinant underflows."""
    exact = precise.widened(determinants.signed_diagonal(lu, pivots)).prod(-1)
    return (determinant - exact).abs() / exact.abs().clamp(min=torch.finfo(lu.dtype).tiny)


def check(matrices: Tensor, determinant: Tensor, lu: Tensor, pivots: Tensor) -> str | None:
    return determinants.check(matrices, _error(determinant, lu, pivots), lu, pivots)


def input_from(matrices: Tensor, problem: Problem) -> Tensor:
    """Each is scaled so that its determinant is near 1, since an underflow would hide any error."""
    return matrices * torch.exp(-torch.linalg.slogdet(matrices)[1] / problem.n)[:, None, None]


def residuals(
    matrices: Tensor, given: Tensor, determinant: Tensor, lu: Tensor, pivots: Tensor
) -> dict[str, Tensor]:
    return determinants.residuals(given, _error(determinant, lu, pivots), lu, pivots)
