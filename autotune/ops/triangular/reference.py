"""`torch.linalg.solve_triangular(factor, rhs, upper=upper, left=left, unitriangular=unitriangular)`."""

from __future__ import annotations

import torch
from torch import Tensor

from autotune.core.axes import NRHS, UPPER
from autotune.core.problem import Problem
from autotune.ops.checking import checks, families, precise
from autotune.ops.checking.inputs import Draw


def stock(factor: Tensor, rhs: Tensor, upper: bool, left: bool = True, unitriangular: bool = False) -> Tensor:
    solution: Tensor = torch.linalg.solve_triangular(
        factor, rhs, upper=upper, left=left, unitriangular=unitriangular
    )
    return solution


def _triangle(factor: Tensor, upper: bool) -> Tensor:
    return factor.triu() if upper else factor.tril()


def make_input(problem: Problem, device: torch.device, seed: int) -> tuple[Tensor, Tensor, bool]:
    """Column-major, as a Cholesky factor is. The other triangle is filled too, and is not to be read."""
    draw = Draw(problem, device, seed)
    factor = draw.noise()
    factor.diagonal(0, 1, 2).add_(3)
    return factor.mT, draw.right_hand_sides(), bool(problem.get(UPPER))


def check(factor: Tensor, rhs: Tensor, upper: bool, solution: Tensor) -> str | None:
    return checks.residual((_triangle(factor, upper) @ solution).sub_(rhs))


def input_from(matrices: Tensor, problem: Problem) -> tuple[Tensor, Tensor, bool]:
    """The R of a QR is as ill-conditioned as its matrix."""
    upper, triangle = bool(problem.get(UPPER)), torch.geqrf(matrices)[0].triu()
    factor = triangle if upper else triangle.mH.resolve_conj()
    return factor, families.right_hand_sides(factor, NRHS.code(problem) or 1), upper


def residuals(
    matrices: Tensor, factor: Tensor, rhs: Tensor, upper: bool, solution: Tensor
) -> dict[str, Tensor]:
    return {"AX − B": precise.of_solution(factor, solution, rhs)}
