"""`torch.linalg.qr(matrices, mode)`."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from autotune.core.problem import Problem
from autotune.ops.checking import checks, precise
from autotune.ops.checking.inputs import Draw
from autotune.ops.qr import MODE

stock = torch.linalg.qr


def make_input(problem: Problem, device: torch.device, seed: int) -> tuple[Tensor, Any]:
    return Draw(problem, device, seed).with_varied_spectra(), problem.get(MODE)


def check(matrices: Tensor, mode: str, basis: Tensor, triangle: Tensor) -> str | None:
    if bool(triangle.tril(-1).any()):
        return "the triangle has entries below its diagonal"
    # LAPACK's first reflection turns the first column away from its top entry.
    first = triangle[..., 0, 0].real * matrices[..., 0, 0].real
    wrong_sign = (first > 0).to(first.dtype) * (matrices.shape[-2] > 1)
    if mode == "r":
        gram = checks.distance(triangle.mH @ triangle, matrices.mH @ matrices)
        return checks.within_rounding(matrices, gram, wrong_sign)
    errors = checks.distance(basis @ triangle, matrices), checks.obliqueness(basis), wrong_sign
    return checks.within_rounding(matrices, *errors)


def input_from(matrices: Tensor, problem: Problem) -> tuple[Tensor, Any]:
    return matrices, problem.get(MODE)


def residuals(
    matrices: Tensor, given: Tensor, mode: str, basis: Tensor, triangle: Tensor
) -> dict[str, Tensor]:
    if mode != "r":
        return {
            "QR − A": precise.of_decomposition(basis, triangle, matrices),
            "QᴴQ − I": precise.of_basis(basis),
        }
    unit = precise.unit_of(matrices)
    own, theirs = (precise.widened(each / unit) for each in (triangle, matrices))
    gram = theirs.mH @ theirs
    return {"RᴴR − AᴴA": precise.norm(own.mH @ own - gram) / precise.norm(theirs).square().clamp(min=1e-100)}
