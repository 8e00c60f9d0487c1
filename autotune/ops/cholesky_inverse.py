"""`torch.cholesky_inverse(factor, upper)`."""

from __future__ import annotations

import torch
from torch import Tensor

from autotune.core.problem import Problem
from autotune.ops import checks, precise
from autotune.ops.inputs import Draw


def make_input(problem: Problem, device: torch.device, seed: int) -> tuple[Tensor, bool]:
    return Draw(problem, device, seed).cholesky_factor(), bool(problem.upper)


def check(factor: Tensor, upper: bool, inverse: Tensor) -> str | None:
    return checks.layout(inverse, factor) or checks.residual(
        checks.less_identity(checks.times_factored(factor, upper, inverse))
    )


def input_from(matrices: Tensor, problem: Problem) -> tuple[Tensor, bool]:
    return torch.linalg.cholesky(matrices, upper=bool(problem.upper)), bool(problem.upper)


def residuals(matrices: Tensor, factor: Tensor, upper: bool, inverse: Tensor) -> dict[str, Tensor]:
    identity = precise.identity_like(matrices)
    return {
        "AX − I": precise.of_solution(matrices, inverse, identity),
        "XA − I": precise.of_solution(inverse, matrices, identity),
    }
