"""`torch.linalg.lu_solve(lu, pivots, rhs, left=left, adjoint=adjoint)`."""

from __future__ import annotations

import torch
from torch import Tensor

from autotune.core.axes import NRHS
from autotune.core.problem import Problem
from autotune.ops.checking import checks, families, precise
from autotune.ops.checking.inputs import Draw


def stock(lu: Tensor, pivots: Tensor, rhs: Tensor, left: bool = True, adjoint: bool = False) -> Tensor:
    solution: Tensor = torch.linalg.lu_solve(lu, pivots, rhs, left=left, adjoint=adjoint)
    return solution


def make_input(problem: Problem, device: torch.device, seed: int) -> tuple[Tensor, Tensor, Tensor]:
    draw = Draw(problem, device, seed)
    lu = draw.noise().div_(3).mT
    lu.diagonal(0, 1, 2).add_(2)
    # Each row is swapped with any from itself down, as on a dense random matrix.
    rows = torch.arange(problem.n, device=device)
    pivots = (rows + 1 + draw.for_each_row() * (problem.n - rows)).int().clamp_(max=problem.n)
    return lu, pivots, draw.right_hand_sides()


def check(lu: Tensor, pivots: Tensor, rhs: Tensor, solution: Tensor) -> str | None:
    permutation, lower, upper = torch.lu_unpack(lu, pivots)
    return checks.residual((permutation @ (lower @ (upper @ solution))).sub_(rhs))


def input_from(matrices: Tensor, problem: Problem) -> tuple[Tensor, Tensor, Tensor]:
    lu, pivots, _ = torch.linalg.lu_factor_ex(matrices)
    return lu, pivots, families.right_hand_sides(matrices, NRHS.code(problem) or 1)


def residuals(
    matrices: Tensor, lu: Tensor, pivots: Tensor, rhs: Tensor, solution: Tensor
) -> dict[str, Tensor]:
    return {"AX − B": precise.of_solution(matrices, solution, rhs)}
