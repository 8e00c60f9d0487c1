"""`torch.linalg.slogdet(matrices)`, with the LU that it keeps for the backward pass."""

from __future__ import annotations

import torch
from torch import Tensor

from autotune.core.problem import Problem
from autotune.ops.checking import precise
from autotune.ops.lu.reference import determinants

stock, public, make_input = torch._linalg_slogdet, torch.linalg.slogdet, determinants.make_input


def _error(sign: Tensor, logarithm: Tensor, lu: Tensor, pivots: Tensor) -> Tensor:
    """That of the logarithm is relative to its terms, since those may cancel."""
    diagonal = precise.widened(determinants.signed_diagonal(lu, pivots))
    terms = diagonal.abs().log()
    of_logarithm = (logarithm - terms.sum(-1)).abs() / (1 + terms.abs().sum(-1))
    return torch.maximum((sign - diagonal.sgn().prod(-1)).abs(), of_logarithm)


def check(matrices: Tensor, sign: Tensor, logarithm: Tensor, lu: Tensor, pivots: Tensor) -> str | None:
    return determinants.check(matrices, _error(sign, logarithm, lu, pivots), lu, pivots)


def input_from(matrices: Tensor, problem: Problem) -> Tensor:
    return matrices


def residuals(
    matrices: Tensor, given: Tensor, sign: Tensor, logarithm: Tensor, lu: Tensor, pivots: Tensor
) -> dict[str, Tensor]:
    return determinants.residuals(given, _error(sign, logarithm, lu, pivots), lu, pivots)
