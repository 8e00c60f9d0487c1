"""`torch.cholesky_solve(rhs, factor, upper)`."""

from __future__ import annotations

import torch
from torch import Tensor

from autotune.core.axes import NRHS, UPPER
from autotune.core.problem import Problem
from autotune.ops.checking import checks, families, precise
from autotune.ops.checking.inputs import Draw
from autotune.ops.cholesky.reference.factors import drawn_factor, times_factored

stock = torch.cholesky_solve


def make_input(problem: Problem, device: torch.device, seed: int) -> tuple[Tensor, Tensor, bool]:
    draw = Draw(problem, device, seed)
    return draw.right_hand_sides(), drawn_factor(draw, problem), bool(problem.get(UPPER))


def check(rhs: Tensor, factor: Tensor, upper: bool, solution: Tensor) -> str | None:
    return checks.residual(times_factored(factor, upper, solution).sub_(rhs))


def input_from(matrices: Tensor, problem: Problem) -> tuple[Tensor, Tensor, bool]:
    factor = torch.linalg.cholesky(matrices, upper=bool(problem.get(UPPER)))
    return families.right_hand_sides(matrices, NRHS.code(problem) or 1), factor, bool(problem.get(UPPER))


def residuals(
    matrices: Tensor, rhs: Tensor, factor: Tensor, upper: bool, solution: Tensor
) -> dict[str, Tensor]:
    return {"AX − B": precise.of_solution(matrices, solution, rhs)}
