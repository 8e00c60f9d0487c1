"""What each op of the family asks of the solve kernels and the blocked ones."""

from __future__ import annotations

from torch import Tensor

from autotune.core.names import CUBLAS
from autotune.core.problem import Problem
from autotune.ops.lu.routes.like_stock import solves_by_transpose, stocks_lu
from autotune.ops.lu.stock import FACTORING, INVERTING
from autotune.ops.running.calls import takes_determinant_of_transpose
from autotune.ops.running.steps import Diagonal, Factoring, Steps, Substituting, Swaps


def _with_lu(*, is_transposed: bool, is_conjugated: bool = False) -> Substituting:
    """The transpose of PLU has Uᵀ in its lower triangle, and its swaps come last."""
    if is_transposed:
        return Substituting(Diagonal.DIVIDES, Diagonal.ONES, Swaps.LAST, True, is_conjugated)
    return Substituting(Diagonal.ONES, Diagonal.DIVIDES, Swaps.FIRST, False, is_conjugated)


def inv(problem: Problem, matrices: Tensor) -> Steps:
    lu = stocks_lu(INVERTING, matrices.shape, matrices.dtype)
    of_transpose = lu.of_transpose and matrices.is_contiguous()
    return Steps(
        Factoring(of_transpose, lu.as_cusolver, is_irregular=lu.is_irregular),
        _with_lu(is_transposed=of_transpose),
        ("solution", "info"),
    )


def lu_factor(problem: Problem, matrices: Tensor) -> Steps:
    lu = stocks_lu(FACTORING, matrices.shape, matrices.dtype)
    factoring = Factoring(
        as_cusolver=lu.as_cusolver, by_modulus=lu.libraries == {CUBLAS}, is_irregular=lu.is_irregular
    )
    return Steps(factoring, outputs=("lu", "pivots", "info"))


def lu_solve(
    problem: Problem, lu: Tensor, pivots: Tensor, rhs: Tensor, left: bool = True, adjoint: bool = False
) -> Steps:
    """From the right, XA = B is AᵀXᵀ = Bᵀ."""
    return Steps(substituting=_with_lu(is_transposed=left == adjoint, is_conjugated=adjoint))


def solve(problem: Problem, matrices: Tensor, rhs: Tensor, left: bool = True) -> Steps:
    of_transpose = solves_by_transpose(matrices)
    substituting = _with_lu(is_transposed=left == of_transpose)
    return Steps(Factoring(of_transpose), substituting, ("solution", "lu", "pivots", "info"))


def det(problem: Problem, matrices: Tensor) -> Steps:
    return Steps(Factoring(takes_determinant_of_transpose(matrices)), outputs=("determinant", "lu", "pivots"))


def slogdet(problem: Problem, matrices: Tensor) -> Steps:
    outputs = "determinant", "logarithm", "lu", "pivots"
    return Steps(Factoring(takes_determinant_of_transpose(matrices)), outputs=outputs)
