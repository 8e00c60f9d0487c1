"""`torch.cholesky_solve(rhs, factor, upper)`."""

from __future__ import annotations

import torch
from torch import Tensor

from autotune.core.problem import Problem
from autotune.ops import checks, families, precise
from autotune.ops.inputs import Draw


def make_input(problem: Problem, device: torch.device, seed: int) -> tuple[Tensor, Tensor, bool]:
    draw = Draw(problem, device, seed)
    return draw.right_hand_sides(), draw.cholesky_factor(), bool(problem.upper)


def check(rhs: Tensor, factor: Tensor, upper: bool, solution: Tensor) -> str | None:
    return checks.layout(solution, rhs) or checks.residual(
        checks.times_factored(factor, upper, solution).sub_(rhs)
    )


def input_from(matrices: Tensor, problem: Problem) -> tuple[Tensor, Tensor, bool]:
    factor = torch.linalg.cholesky(matrices, upper=bool(problem.upper))
    return families.right_hand_sides(matrices, problem.nrhs or 1), factor, bool(problem.upper)


def residuals(
    matrices: Tensor, rhs: Tensor, factor: Tensor, upper: bool, solution: Tensor
) -> dict[str, Tensor]:
    return {"AX − B": precise.of_solution(matrices, solution, rhs)}
