"""`torch.linalg.lu_factor_ex(matrices)`: square, with pivoting."""

from __future__ import annotations

import torch
from torch import Tensor

from autotune.core.problem import Problem
from autotune.ops.checking import checks, precise
from autotune.ops.lu.reference.inputs import needing_pivots

stock = torch.linalg.lu_factor_ex


def make_input(problem: Problem, device: torch.device, seed: int) -> Tensor:
    return needing_pivots(problem, device, seed)


def check(matrices: Tensor, lu: Tensor, pivots: Tensor, info: Tensor | None = None) -> str | None:
    if bool(((pivots < 1) | (pivots > matrices.shape[-1])).any()):
        return "a pivot lies outside its matrix"
    permutation, lower, upper = torch.lu_unpack(lu, pivots)
    return checks.residual((permutation @ (lower @ upper)).sub_(matrices), info)


def check_for_backward(matrices: Tensor, lu: Tensor, pivots: Tensor) -> str | None:
    """In an op that returns an LU for its backward pass to read."""
    wrong = check(matrices, lu, pivots)
    return wrong and f"its LU is not the one that the backward pass needs: {wrong}"


def awkward_inputs(matrices: Tensor) -> dict[str, Tensor]:
    zero_row = matrices.clone()
    zero_row[-1, matrices.shape[-1] // 2] = 0
    return {"a zero row": zero_row, "a zero column": zero_row.mT}


def input_from(matrices: Tensor, problem: Problem) -> Tensor:
    return matrices


def residuals(matrices: Tensor, given: Tensor, lu: Tensor, pivots: Tensor, info: Tensor) -> dict[str, Tensor]:
    permutation, lower, upper = torch.lu_unpack(lu, pivots.clamp(1, lu.shape[-1]))
    return {"PLU − A": precise.of_factors(permutation @ lower, upper, matrices)}
