"""What the Cholesky solve and inverse ask of the solve kernels and the blocked ones."""

from __future__ import annotations

from torch import Tensor

from autotune.core.problem import Problem
from autotune.ops.running.steps import Diagonal, Steps, Substituting


def solve(problem: Problem, rhs: Tensor, factor: Tensor, upper: bool) -> Steps:
    """The lower factor is the adjoint of the upper."""
    both = Diagonal.DIVIDES, Diagonal.DIVIDES
    return Steps(substituting=Substituting(*both, is_transposed=upper, is_conjugated=upper, is_mirrored=True))


def inverse(problem: Problem, factor: Tensor, upper: bool) -> Steps:
    return solve(problem, factor, factor, upper)
