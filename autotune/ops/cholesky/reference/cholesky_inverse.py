"""`torch.cholesky_inverse(factor, upper)`."""

from __future__ import annotations

import torch
from torch import Tensor

from autotune.core.axes import UPPER
from autotune.core.problem import Problem
from autotune.ops.checking import checks, precise
from autotune.ops.checking.inputs import Draw
from autotune.ops.cholesky.reference.factors import drawn_factor, times_factored

stock = torch.cholesky_inverse


def make_input(problem: Problem, device: torch.device, seed: int) -> tuple[Tensor, bool]:
    return drawn_factor(Draw(problem, device, seed), problem), bool(problem.get(UPPER))


def check(factor: Tensor, upper: bool, inverse: Tensor) -> str | None:
    return checks.residual(checks.less_identity(times_factored(factor, upper, inverse)))


def input_from(matrices: Tensor, problem: Problem) -> tuple[Tensor, bool]:
    return torch.linalg.cholesky(matrices, upper=bool(problem.get(UPPER))), bool(problem.get(UPPER))


def residuals(matrices: Tensor, factor: Tensor, upper: bool, inverse: Tensor) -> dict[str, Tensor]:
    identity = precise.identity_like(matrices)
    return {
        "AX − I": precise.of_solution(matrices, inverse, identity),
        "XA − I": precise.of_solution(inverse, matrices, identity),
    }
