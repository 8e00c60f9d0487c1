"""What the triangular solve asks of the solve kernels."""

from __future__ import annotations

from torch import Tensor

from autotune.core.problem import Problem
from autotune.ops.running.steps import Diagonal, Steps, Substituting


def solve(
    problem: Problem, factor: Tensor, rhs: Tensor, upper: bool, left: bool = True, unitriangular: bool = False
) -> Steps:
    """From the right, XA = B is AᵀXᵀ = Bᵀ, and Aᵀ has the other triangle."""
    diagonal = Diagonal.ONES if unitriangular else Diagonal.DIVIDES
    passes = (Diagonal.SKIPPED, diagonal) if upper == left else (diagonal, Diagonal.SKIPPED)
    return Steps(substituting=Substituting(*passes, is_transposed=not left))
