"""`torch.linalg.eigh(matrices, UPLO)`, or without `compute_v` the operator behind `eigvalsh`."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from autotune.core.problem import Problem
from autotune.ops.checking import checks, precise
from autotune.ops.checking.inputs import Draw
from autotune.ops.eigh import COMPUTE_V, UPLO


def stock(matrices: Tensor, triangle: str, compute_v: bool) -> Any:
    return (
        torch.linalg.eigh(matrices, triangle) if compute_v else torch._linalg_eigh(matrices, triangle, False)
    )


def input_from(matrices: Tensor, problem: Problem) -> tuple[Tensor, Any, bool]:
    return matrices, problem.get(UPLO), bool(COMPUTE_V.code(problem))


def make_input(problem: Problem, device: torch.device, seed: int) -> tuple[Tensor, Any, bool]:
    """Indefinite. The other triangle holds other numbers, so that a route that reads it is wrong."""
    draw = Draw(problem, device, seed)
    product = draw.with_varied_spectra()
    hermitian, unread = product + product.mH, draw.noise()
    lower = hermitian.tril_() + unread.triu_(1)
    return input_from(lower.mT.contiguous() if problem.get(UPLO) == "U" else lower, problem)


def as_read(matrices: Tensor, triangle: str) -> Tensor:
    lower = (matrices.mH if triangle == "U" else matrices).tril()
    return lower + lower.tril(-1).mH


def check(matrices: Tensor, triangle: str, compute_v: bool, values: Tensor, vectors: Tensor) -> str | None:
    hermitian, errors = as_read(matrices, triangle), [checks.disorder(values)]
    if compute_v:
        errors += (
            checks.distance(vectors @ (values[..., None] * vectors.mH), hermitian),
            checks.obliqueness(vectors),
        )
    else:
        errors += checks.of_moments(values, hermitian)
    return checks.within_rounding(matrices, *errors)


def residuals(
    matrices: Tensor, given: Tensor, triangle: str, compute_v: bool, values: Tensor, vectors: Tensor
) -> dict[str, Tensor]:
    if not compute_v:
        return {"error in the eigenvalues": precise.of_values(values, matrices, torch.linalg.eigvalsh)}
    rest = values[..., None] * precise.widened(vectors).mH
    return {
        "VΛVᴴ − A": precise.of_decomposition(vectors, rest, matrices),
        "VᴴV − I": precise.of_basis(vectors),
    }
