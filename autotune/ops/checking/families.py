"""Families of hard matrices, on which a route's accuracy is judged (docs/guarantees.md).

They are made on the CPU, so that no cuSOLVER handle comes of it.
"""

from __future__ import annotations

import functools
import math

import torch
from torch import Tensor

from autotune.ops.declaration import BADLY_SCALED, OF_MODERATE_NORM

COUNT = 64
_EXTREME_SCALES = {32: 1e25, 64: 1e250}  # by the bits of a real number. Their squares are out of range


def _jitter(n: int, dtype: torch.dtype) -> float:
    """About the least that keeps a matrix with entries up to 1 positive definite after rounding."""
    return 4 * n * torch.finfo(dtype).eps


def _kernel(count: int, n: int, generator: torch.Generator) -> Tensor:
    """A Gaussian process's covariance, at short and long length scales, on even and on random points."""
    points = torch.rand(count, n, 1, dtype=torch.float64, generator=generator)
    points[::2, :, 0] = torch.linspace(0, 1, n, dtype=torch.float64)
    sharpness = torch.logspace(3, -5, count, base=2, dtype=torch.float64)
    return torch.exp(-sharpness[:, None, None] * (points - points.mT).square())


def _hilbert(count: int, n: int) -> Tensor:
    """Each is shifted a little further from Hilbert's own, and scaled to start with 1."""
    indices = torch.arange(n, dtype=torch.float64)
    shifts = torch.linspace(1, 4, count, dtype=torch.float64)[:, None, None]
    return shifts / (indices[:, None] + indices + shifts)


def _bases(count: int, rows: int, columns: int, dtype: torch.dtype, generator: torch.Generator) -> Tensor:
    wide = torch.promote_types(dtype, torch.float64)
    return torch.orgqr(*torch.geqrf(torch.randn(count, rows, columns, dtype=wide, generator=generator)))


def _spectrum(family: str, n: int, dtype: torch.dtype) -> Tensor:
    indices, precision = torch.arange(n, dtype=torch.float64), torch.finfo(dtype)
    if family == "graded":
        return torch.logspace(0, math.log10(_jitter(n, dtype)), n, dtype=torch.float64)
    if family == "steep":  # of condition 0.1/ε, for the tests and benchmarks
        return torch.logspace(0, math.log10(10 * precision.eps), n, dtype=torch.float64)
    if family == "clustered":  # at 1 and at -1/2, and a rounding apart within each cluster
        return (1 - 1.5 * (indices % 2)) * (1 + precision.eps * indices)
    if family == "rank-deficient":
        return (indices < n / 3) * (1 + indices / n)
    if family in BADLY_SCALED:  # a covariance is positive definite, and the first two families are not
        return (1 + 3 * indices / n) * (1 - 2 * (indices % 2) * family.startswith("scaled"))
    return (1 + indices / n) * _EXTREME_SCALES[precision.bits] ** (1 if family == "huge" else -1)


def _with_spectrum(
    count: int, values: Tensor, dtype: torch.dtype, is_hermitian: bool, generator: torch.Generator
) -> Tensor:
    """Two bases serve all, in another order for each matrix."""
    n = len(values)
    left, right = _bases(2, n, n, dtype, generator)
    shuffled = values[torch.rand(count, 1, n, generator=generator).argsort()]
    matrices: Tensor = (left * shuffled) @ (left if is_hermitian else right).mH
    return matrices


def _scales(family: str, count: int, size: int, dtype: torch.dtype, generator: torch.Generator) -> Tensor:
    """For so many rows. They fall, rise or are shuffled, over more decades from each matrix to the next."""
    most = 13 if torch.finfo(dtype).bits == 32 else 30
    decades = torch.linspace(1, most, count, dtype=torch.float64)[:, None]
    steps = torch.linspace(0, 1, size, dtype=torch.float64)
    steps = (steps.ceil() if family == "one large entry" else steps).repeat(count, 1)
    steps[1::3] = steps[1::3].flip(1)
    steps[2::3] = steps[2::3].gather(1, torch.rand(steps[2::3].shape, generator=generator).argsort())
    scales: Tensor = 10 ** (-decades * steps)
    return scales


def _badly_scaled(
    family: str, made: Tensor, dtype: torch.dtype, is_hermitian: bool, generator: torch.Generator
) -> Tensor:
    """From well-conditioned matrices. A Hermitian one is scaled on both sides, whatever the family."""
    count, rows, columns = made.shape
    of_rows = _scales(family, count, rows, dtype, generator)[:, :, None]
    of_columns = of_rows.mT if rows == columns else _scales(family, count, columns, dtype, generator)[:, None]
    if family == "one large entry":
        made = made * ((of_rows == 1) == (of_columns == 1))
    if is_hermitian or family not in ("scaled rows", "scaled columns"):
        return made * (of_rows * of_columns).sqrt()
    return made * (of_rows if family == "scaled rows" else of_columns)


def _of_moderate_norm(
    family: str, count: int, n: int, dtype: torch.dtype, generator: torch.Generator
) -> Tensor:
    """Each is larger than the last, from a norm of about 0.05 to 20."""
    noise = torch.randn(count, n, n, dtype=torch.promote_types(dtype, torch.float64), generator=generator)
    sizes = torch.logspace(math.log10(0.05), math.log10(20), count, dtype=torch.float64)[:, None, None]
    made: Tensor = noise * sizes / (2 * n**0.5)
    if family == "skew":
        return (made - made.mH) / 2
    if family == "nilpotent":
        return made.triu(1)
    if family == "non-normal":
        return made.triu() + 30 * made.triu(1)
    if family == "decaying":
        return made / 4 - sizes * torch.eye(n)
    if family == "unbalanced":
        scales = torch.logspace(0, 4, n, dtype=torch.float64)
        return made * scales[:, None] / scales
    half = n // 2  # as in a backward pass, with the gradient of a loss scaler
    made[:, half:, :half], made[:, n - half :, n - half :] = 0, made[:, :half, :half].clone()
    made[:, :half, half:] = 65536 * noise[:, :half, half:]
    return made


def _square(
    family: str, count: int, n: int, dtype: torch.dtype, is_hermitian: bool, generator: torch.Generator
) -> Tensor:
    if family in ("kernel", "Hilbert"):
        made = _kernel(count, n, generator) if family == "kernel" else _hilbert(count, n)
        made.diagonal(0, 1, 2).add_(_jitter(n, dtype))
        if dtype.is_complex:
            phases = torch.randn(count, n, 1, dtype=torch.complex128, generator=generator).sgn()
            made = phases * made * phases.mH
    elif family in OF_MODERATE_NORM:
        made = _of_moderate_norm(family, count, n, dtype, generator)
    else:
        made = _with_spectrum(count, _spectrum(family, n, dtype), dtype, is_hermitian, generator)
    if family == "rank-deficient":  # some have columns that are exactly equal, or exactly zero
        made[0], made[1] = 1, made[1].diagonal().real.round().diag()
        made[2:4, ::2], made[2:4, :, ::2] = 0, 0
    return (made + made.mH) / 2 if is_hermitian else made


@functools.lru_cache(maxsize=128)
def matrices(
    family: str,
    n: int,
    dtype: torch.dtype,
    *,
    is_hermitian: bool,
    rows: int | None = None,
    count: int = COUNT,
) -> Tensor:
    """With `is_hermitian`, the ill-conditioned families are positive definite. Do not write to them."""
    rows, generator = rows or n, torch.Generator().manual_seed(n)
    if family in ("identity", "zero"):
        return (torch.eye(rows, n, dtype=dtype) * (family == "identity")).repeat(count, 1, 1)
    made = _square(family, count, min(rows, n), dtype, is_hermitian, generator)
    if rows != n:  # with the same singular values
        stretched = _bases(1, max(rows, n), min(rows, n), dtype, generator) @ made
        made = stretched if rows > n else stretched.mT.contiguous()
    if family in BADLY_SCALED:
        made = _badly_scaled(family, made, dtype, is_hermitian, generator)
    return made.to(dtype)


def right_hand_sides(matrices: Tensor, count: int) -> Tensor:
    """Made from solutions near 1 in size, since beside a huge solution any residual is small."""
    generator = torch.Generator().manual_seed(count)
    shape = len(matrices), matrices.shape[-1], count
    return matrices @ torch.randn(shape, dtype=matrices.dtype, generator=generator)
