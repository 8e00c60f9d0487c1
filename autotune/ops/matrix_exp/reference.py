"""`torch.linalg.matrix_exp(matrices)`."""

from __future__ import annotations

import math

import numpy as np
import torch
from torch import Tensor

from autotune.core.problem import Problem
from autotune.ops.checking import checks, precise
from autotune.ops.checking.inputs import Draw

stock = torch.linalg.matrix_exp
_LEAST_NORM, _LARGEST_NORM = 0.05, 20
_SQUARINGS, _TERMS = 6, 13  # which are enough for that norm in double precision


def make_input(problem: Problem, device: torch.device, seed: int) -> Tensor:
    """The time depends on the 1-norm, so each matrix has its own."""
    draw = Draw(problem, device, seed)
    matrices, shares = draw.noise(), draw.for_each_row()[:, :1, None]
    norms = _LEAST_NORM * (_LARGEST_NORM / _LEAST_NORM) ** shares
    return matrices.mul_(norms / matrices.abs().sum(1, keepdim=True).amax(2, keepdim=True))


def check(matrices: Tensor, result: Tensor) -> str | None:
    scaled, identity = precise.widened(matrices) / 2**_SQUARINGS, precise.identity_like(matrices)
    series = identity + scaled / _TERMS
    for term in range(_TERMS - 1, 0, -1):
        series = identity + scaled @ series / term
    for _ in range(_SQUARINGS):
        series = series @ series
    return checks.within_rounding(matrices, checks.distance(result, series) / _SQUARINGS)


def input_from(matrices: Tensor, problem: Problem) -> Tensor:
    return matrices


def _error(matrix: np.ndarray, result: np.ndarray) -> float:
    """Beside the exponential in a wider type. That is kept less the identity while its diagonal is near 1."""
    squarings = max(0, math.frexp(float(abs(matrix).sum(0).max()))[1] + 3)
    scaled, identity = matrix / 2**squarings, np.eye(len(matrix))
    exact = scaled / _TERMS
    for term in range(_TERMS - 1, 0, -1):
        exact = (scaled + scaled @ exact) / term
    while squarings and abs(exact.diagonal()).max() < 0.5:
        exact, squarings = 2 * exact + exact @ exact, squarings - 1
    exact = np.linalg.matrix_power(exact + identity, 2**squarings)
    return float(np.linalg.norm(result - exact) / np.linalg.norm(exact))


def residuals(matrices: Tensor, given: Tensor, result: Tensor) -> dict[str, Tensor]:
    wide = np.result_type(
        np.float64 if torch.finfo(given.dtype).bits == 32 else np.longdouble, given[:0].cpu().numpy()
    )
    pairs = zip(given.cpu().numpy().astype(wide), result.cpu().numpy(), strict=True)
    return {"relative error": torch.tensor([_error(*pair) for pair in pairs], dtype=torch.float64)}
