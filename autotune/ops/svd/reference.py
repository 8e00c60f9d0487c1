"""`torch.linalg.svd(matrices, full_matrices)`, or without `compute_uv` the operator behind `svdvals`."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from autotune.core.problem import Problem
from autotune.ops.checking import checks, precise
from autotune.ops.checking.inputs import Draw
from autotune.ops.svd import COMPUTE_UV, FULL_MATRICES


def stock(matrices: Tensor, full_matrices: bool, compute_uv: bool) -> Any:
    """Values are asked for as by `svdvals`. With `full_matrices` too, stock overwrites other tensors."""
    return (
        torch.linalg.svd(matrices, full_matrices) if compute_uv else torch._linalg_svd(matrices, False, False)
    )


def input_from(matrices: Tensor, problem: Problem) -> tuple[Tensor, bool, bool]:
    return matrices, bool(FULL_MATRICES.code(problem)), bool(COMPUTE_UV.code(problem))


def make_input(problem: Problem, device: torch.device, seed: int) -> tuple[Tensor, bool, bool]:
    return input_from(Draw(problem, device, seed).with_varied_spectra(), problem)


def _rest(values: Tensor, right: Tensor) -> Tensor:
    return values[..., None] * right[..., : values.shape[-1], :]


def check(
    matrices: Tensor, full_matrices: bool, compute_uv: bool, left: Tensor, values: Tensor, right: Tensor
) -> str | None:
    errors = [checks.disorder(torch.nn.functional.pad(values, (0, 1)).neg())]
    if compute_uv:
        product = left[..., : values.shape[-1]] @ _rest(values, right)
        errors += checks.distance(product, matrices), checks.obliqueness(left), checks.obliqueness(right.mH)
    else:
        upright = matrices if matrices.shape[-2] >= matrices.shape[-1] else matrices.mH
        errors += checks.of_moments(values.square(), upright.mH @ upright)
    return checks.within_rounding(matrices, *errors)


def residuals(
    matrices: Tensor, given: Tensor, full: bool, compute_uv: bool, left: Tensor, values: Tensor, right: Tensor
) -> dict[str, Tensor]:
    if not compute_uv:
        return {"error in S": precise.of_values(values, matrices, torch.linalg.svdvals)}
    rest = _rest(values, precise.widened(right))
    return {
        "USVᴴ − A": precise.of_decomposition(left[..., : values.shape[-1]], rest, matrices),
        "UᴴU − I": precise.of_basis(left),
        "VᴴV − I": precise.of_basis(right.mH),
    }
