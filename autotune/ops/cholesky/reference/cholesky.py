"""`torch.linalg.cholesky_ex(matrices, upper=upper)`."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from autotune.core.axes import UPPER
from autotune.core.problem import Problem
from autotune.ops.checking import checks, precise
from autotune.ops.checking.inputs import Draw


def stock(matrices: Tensor, upper: bool) -> Any:
    return torch.linalg.cholesky_ex(matrices, upper=upper)


def make_input(problem: Problem, device: torch.device, seed: int) -> tuple[Tensor, bool]:
    noise = Draw(problem, device, seed).noise()
    matrices = noise.add(noise.mH).div_(2)
    matrices.diagonal(0, 1, 2).add_(3)
    return matrices, bool(problem.get(UPPER))


def check(matrices: Tensor, upper: bool, factor: Tensor, info: Tensor) -> str | None:
    lower = factor.mH if upper else factor
    if bool(lower.triu(1).any()):
        return "the factor is not triangular"
    return checks.residual((lower @ lower.mH).sub_(matrices), info)


def awkward_inputs(matrices: Tensor, upper: bool) -> dict[str, tuple[Tensor, bool]]:
    indefinite = matrices.clone()
    middle = matrices.shape[-1] // 2
    indefinite[-1, middle, middle] = -1
    return {"an indefinite matrix": (indefinite, upper)}


def input_from(matrices: Tensor, problem: Problem) -> tuple[Tensor, bool]:
    return matrices, bool(problem.get(UPPER))


def residuals(
    matrices: Tensor, given: Tensor, upper: bool, factor: Tensor, info: Tensor
) -> dict[str, Tensor]:
    lower = factor.mH if upper else factor
    return {"LLᴴ − A": precise.of_factors(lower, lower.mH, matrices)}
