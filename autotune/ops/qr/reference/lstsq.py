"""`torch.linalg.lstsq(matrices, rhs, driver="gels")`, which is the default on a GPU."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from autotune.core.axes import NRHS, M
from autotune.core.problem import Problem
from autotune.ops.checking import checks, families, precise
from autotune.ops.checking.inputs import Draw
from autotune.ops.checking.precise import norm
from autotune.ops.qr import DRIVER

_STEPS_TO_THE_SHORTEST = 12


def stock(matrices: Tensor, rhs: Tensor) -> Any:
    return (
        torch.linalg.lstsq(matrices, rhs)
        if matrices.is_cuda
        else torch.linalg.lstsq(matrices, rhs, driver=DRIVER)
    )


def make_input(problem: Problem, device: torch.device, seed: int) -> tuple[Tensor, Tensor]:
    """The singular values lie between 1 and 5."""
    draw, rows = Draw(problem, device, seed), M.code(problem)
    matrices = draw.uniform(rows, problem.n, max(rows, problem.n) ** -0.5)
    matrices.diagonal(0, 1, 2).add_(3)
    return matrices.roll(1, dims=1), draw.right_hand_sides()


def _outside_the_rows(matrices: Tensor, solution: Tensor) -> Tensor:
    """The part of a solution that the matrix sends to zero. Each step halves the rest, or better."""
    for _ in range(_STEPS_TO_THE_SHORTEST):
        solution = solution - matrices.mH @ (matrices @ solution) / 13
    return solution


def check(matrices: Tensor, rhs: Tensor, solution: Tensor, squares: Tensor, *unused: Tensor) -> str | None:
    (m, n), left = matrices.shape[-2:], matrices @ solution - rhs
    errors = [norm(matrices.mH @ left) / (5 * norm(rhs))]
    if m > n:
        missed = left.abs().square().sum(-2) - squares
        errors.append(missed.abs().sum(-1) / norm(rhs).square())
    if m < n:
        is_longer = norm(_outside_the_rows(matrices, solution)) > norm(solution) / 4
        errors.append(is_longer.to(errors[0].dtype))
    return checks.within_rounding(matrices, *errors)


def input_from(matrices: Tensor, problem: Problem) -> tuple[Tensor, Tensor]:
    return matrices, families.right_hand_sides(matrices, NRHS.code(problem) or 1)


def residuals(
    matrices: Tensor, given: Tensor, rhs: Tensor, solution: Tensor, *unused: Tensor
) -> dict[str, Tensor]:
    return {"AX − B": precise.of_solution(matrices, solution, rhs)}
