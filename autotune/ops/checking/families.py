"""Families of ill-conditioned matrices, on which a route's accuracy is judged (docs/guarantees.md).

They are made on the CPU, so that no cuSOLVER handle comes of it.
"""

from __future__ import annotations

import functools
import math

import torch
from torch import Tensor

NAMES = ("kernel", "Hilbert", "graded")
COUNT = 64


def _jitter(n: int, dtype: torch.dtype) -> float:
    """About the least that keeps a matrix with entries up to 1 positive definite after rounding."""
    return 4 * n * torch.finfo(dtype).eps


def _kernel(n: int, generator: torch.Generator) -> Tensor:
    """A Gaussian process's covariance, at short and long length scales, on even and on random points."""
    points = torch.rand(COUNT, n, 1, dtype=torch.float64, generator=generator)
    points[::2, :, 0] = torch.linspace(0, 1, n, dtype=torch.float64)
    sharpness = torch.logspace(3, -5, COUNT, base=2, dtype=torch.float64)
    return torch.exp(-sharpness[:, None, None] * (points - points.mT).square())


def _hilbert(n: int) -> Tensor:
    """Each is shifted a little further from Hilbert's own, and scaled to start with 1."""
    indices = torch.arange(n, dtype=torch.float64)
    shifts = torch.linspace(1, 4, COUNT, dtype=torch.float64)[:, None, None]
    return shifts / (indices[:, None] + indices + shifts)


def _graded(n: int, dtype: torch.dtype, is_hermitian: bool, generator: torch.Generator) -> Tensor:
    """The singular values fall geometrically. Two bases serve all, in another order for each matrix."""
    wide = torch.promote_types(dtype, torch.float64)
    left, right = torch.linalg.qr(torch.randn(2, n, n, dtype=wide, generator=generator)).Q
    values = torch.logspace(0, math.log10(_jitter(n, dtype)), n, dtype=torch.float64)
    shuffled = values[torch.rand(COUNT, 1, n, generator=generator).argsort()]
    matrices: Tensor = (left * shuffled) @ (left if is_hermitian else right).mH
    return matrices


@functools.lru_cache(maxsize=36)
def matrices(family: str, n: int, dtype: torch.dtype, *, is_hermitian: bool) -> Tensor:
    """With `is_hermitian` they are positive definite too. Do not write to them."""
    generator = torch.Generator().manual_seed(n)
    if family == "graded":
        made = _graded(n, dtype, is_hermitian, generator)
    else:
        made = _kernel(n, generator) if family == "kernel" else _hilbert(n)
        made.diagonal(0, 1, 2).add_(_jitter(n, dtype))
        if dtype.is_complex:
            phases = torch.randn(COUNT, n, 1, dtype=torch.complex128, generator=generator).sgn()
            made = phases * made * phases.mH
    return ((made + made.mH) / 2 if is_hermitian else made).to(dtype)


def right_hand_sides(matrices: Tensor, count: int) -> Tensor:
    """Made from solutions near 1 in size, since beside a huge solution any residual is small."""
    generator = torch.Generator().manual_seed(count)
    return matrices @ torch.randn(*matrices.shape[:-1], count, dtype=matrices.dtype, generator=generator)
