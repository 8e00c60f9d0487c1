"""`torch.linalg.eig(matrices)`, or without vectors `torch.linalg.eigvals`."""

from __future__ import annotations

import torch
from torch import Tensor

from autotune.core.problem import Problem
from autotune.ops.checking import checks, precise
from autotune.ops.checking.inputs import Draw
from autotune.ops.checking.precise import norm
from autotune.ops.eig import VECTORS


def stock(matrices: Tensor, eigenvectors: bool) -> tuple[Tensor, ...]:
    if eigenvectors:
        return tuple(torch.linalg.eig(matrices))
    values = torch.linalg.eigvals(matrices)
    return values, values.new_empty(0)


def input_from(matrices: Tensor, problem: Problem) -> tuple[Tensor, bool]:
    return matrices, bool(VECTORS.code(problem))


def make_input(problem: Problem, device: torch.device, seed: int) -> tuple[Tensor, bool]:
    return input_from(Draw(problem, device, seed).noise(), problem)


def residuals(
    matrices: Tensor, given: Tensor, eigenvectors: bool, values: Tensor, vectors: Tensor
) -> dict[str, Tensor]:
    """The values are judged by their sums of powers, which are traces, and well determined in any order."""
    unit = precise.unit_of(matrices)
    values, scaled = precise.widened(values) / unit[..., 0], precise.widened(matrices / unit)
    size = norm(scaled).clamp(min=1e-100)
    traces = scaled.diagonal(0, -2, -1).sum(-1), (scaled * scaled.mT).sum((-2, -1))
    found = {
        f"sum of powers {power}": ((values**power).sum(-1) - trace).abs()
        / size**power
        / values.shape[-1] ** 0.5
        for power, trace in enumerate(traces, 1)
    }
    if eigenvectors:
        vectors = precise.widened(vectors)
        found["AV − VΛ"] = norm(scaled.to(vectors.dtype) @ vectors - vectors * values[..., None, :]) / size
        found["length of a vector"] = (torch.linalg.vector_norm(vectors, dim=-2) - 1).abs().amax(-1)
    return found


def check(matrices: Tensor, eigenvectors: bool, values: Tensor, vectors: Tensor) -> str | None:
    return checks.within_rounding(
        matrices, *residuals(matrices, matrices, eigenvectors, values, vectors).values()
    )
