"""What `det` and `slogdet` share. Each is judged by its LU, and against that LU's own determinant."""

from __future__ import annotations

import torch
from torch import Tensor

from autotune.core.problem import Problem
from autotune.ops.checking import checks, precise
from autotune.ops.lu.reference import lu_factor
from autotune.ops.lu.reference.inputs import needing_pivots
from autotune.ops.running.calls import takes_determinant_of_transpose


def make_input(problem: Problem, device: torch.device, seed: int) -> Tensor:
    """Its pivots are near 1, so that the determinant stays in range."""
    return needing_pivots(problem, device, seed).div_(3)


def signed_diagonal(lu: Tensor, pivots: Tensor) -> Tensor:
    """Its product is the determinant."""
    diagonal, unswapped = lu.diagonal(0, -2, -1), torch.arange(1, lu.shape[-1] + 1, device=lu.device)
    return torch.where(pivots == unswapped, diagonal, -diagonal).contiguous()


def _factored(matrices: Tensor) -> Tensor:
    return matrices.mT if takes_determinant_of_transpose(matrices) else matrices


def check(matrices: Tensor, error: Tensor, lu: Tensor, pivots: Tensor) -> str | None:
    return lu_factor.check_for_backward(_factored(matrices), lu, pivots) or checks.within_rounding(
        matrices, error
    )


def residuals(given: Tensor, error: Tensor, lu: Tensor, pivots: Tensor) -> dict[str, Tensor]:
    permutation, lower, upper = torch.lu_unpack(lu, pivots.clamp(1, lu.shape[-1]))
    return {
        "PLU − A": precise.of_factors(permutation @ lower, upper, _factored(given)),
        "product of U's diagonal": error,
    }
