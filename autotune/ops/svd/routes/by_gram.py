"""The SVD through the eigenvectors of the Gram matrix AᴴA, in double precision (docs/kernels.md).

The eigensolver and the QR are given, so that the same method runs on the CPU in the tests.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor

from autotune.errors import FLAGGED, LeftToStockError
from autotune.ops.checking import checks
from autotune.ops.checking.accuracy import ROUNDINGS_A_ROW
from autotune.ops.checking.precise import norm, unit_of, widened
from autotune.ops.running import grading, layouts
from autotune.ops.svd import SVD

# For input in double precision, one pass settles the values that are within this factor of its largest.
_REACH_OF_A_PASS, _MOST_PASSES = 100, 12
# For single precision, a value above this over √n, beside the largest, is within the bound on small values.
_LEAST_SURE_VALUE = 1.4e-5
_MOST_CORRECTIONS, _LARGEST_OVERLAP_TO_CORRECT = 3, 0.1
_NEGLIGIBLE = 1e-150  # the square of anything less is about to underflow


@dataclass(frozen=True)
class Solvers:
    """Both take one batch axis, in double precision. `eigh` must hand over what is not finite."""

    eigh: Callable[[Tensor, bool], tuple[Tensor, Tensor]]  # the flag asks for vectors
    qr: Callable[[Tensor, str], tuple[Tensor, Tensor]]


def _product(left: Tensor, right: Tensor) -> Tensor:
    """Column-major."""
    return (right.mT @ left.mT).mT


def _rotated(tall: Tensor, solvers: Solvers) -> tuple[Tensor, Tensor]:
    """AV, whose columns are nearly orthogonal and get shorter, and V."""
    right = solvers.eigh(tall.mH @ tall, True)[1].flip(-1)
    return _product(tall, right), right


def _rotate_short_columns_again(columns: Tensor, right: Tensor, solvers: Solvers) -> None:
    """Squaring has cost the small values their digits, and their own Gram matrix has them all."""
    n, settled = columns.shape[-1], 0
    for _ in range(_MOST_PASSES):
        lengths = torch.linalg.vector_norm(columns, dim=1).cpu()
        is_left = lengths * min(_REACH_OF_A_PASS, n) < lengths[:, settled, None]
        is_left &= lengths > lengths[:, :1] * torch.finfo(lengths.dtype).eps
        is_left[:, : settled + 1] = False
        if not is_left.any():
            return
        settled = int(is_left.any(0).nonzero()[0])
        columns[..., settled:], rotation = _rotated(columns[..., settled:], solvers)
        right[..., settled:] = right[..., settled:] @ rotation
    raise LeftToStockError(FLAGGED)


def _normalise(columns: Tensor) -> Tensor:
    """In place. It returns their lengths."""
    lengths: Tensor = torch.linalg.vector_norm(columns, dim=1).clamp_(min=_NEGLIGIBLE)
    columns.div_(lengths[:, None])
    return lengths


def _basis_and_values(columns: Tensor, solvers: Solvers, eps: float, is_full: bool) -> tuple[Tensor, Tensor]:
    """Q and R's diagonal. Each column gives way to the longer ones, so the rest of R is a rounding of A."""
    values, tolerance = _normalise(columns), eps * columns.shape[-1] ** 0.5
    for _ in range(0 if is_full else _MOST_CORRECTIONS):
        overlaps = checks.less_identity(columns.mH @ columns)
        worst = float(norm(overlaps).max())
        if not worst < _LARGEST_OVERLAP_TO_CORRECT:
            break
        if worst > tolerance:
            # A step of Gram and Schmidt for all columns at once, which squares the overlaps.
            columns.sub_(_product(columns, overlaps.triu_(1)))
            values *= _normalise(columns)
        if worst**2 <= tolerance:
            return columns, values
    basis, triangle = solvers.qr(columns, "complete" if is_full else "reduced")
    diagonal = triangle.diagonal(0, 1, 2)
    # The sign of a subnormal complex number overflows.
    basis[..., : values.shape[-1]] *= diagonal.sgn().where(diagonal.abs() > _NEGLIGIBLE, 1)[:, None]
    return basis, values.where(values > _NEGLIGIBLE, 0) * diagonal.abs()


def _check(tall: Tensor, left: Tensor, values: Tensor, right: Tensor) -> None:
    """For double precision, where there are no digits to spare."""
    rows, n = tall.shape[-2:]
    residual = norm(_product(left[..., :n], values[..., None] * right.mH).sub_(tall))
    obliqueness = norm(checks.less_identity(right.mH @ right))
    bound = ROUNDINGS_A_ROW * max(n, rows**0.5) * torch.finfo(tall.dtype).eps
    if not ((residual <= bound * norm(tall)) & (obliqueness <= bound)).all():
        raise LeftToStockError(FLAGGED)


def _with_vectors(tall: Tensor, solvers: Solvers, eps: float, is_full: bool) -> tuple[Tensor, Tensor, Tensor]:
    columns, right = _rotated(tall, solvers)
    is_double = eps == torch.finfo(tall.dtype).eps
    if is_double:
        _rotate_short_columns_again(columns, right, solvers)
    left, values = _basis_and_values(columns, solvers, eps, is_full)
    if is_double:
        _check(tall, left, values, right)
    return left, values, right


def _check_small_values(matrices: Tensor, values: Tensor) -> bool:
    """Whether there are any. If rows or columns are graded too, stock does better, and gets the call."""
    is_single = torch.finfo(matrices.dtype).bits == 32
    small = _LEAST_SURE_VALUE / values.shape[-1] ** 0.5 if is_single else None
    if not grading.has_small_value(values, small).any():
        return False
    sizes = matrices.abs()
    if grading.may_lose_small_values(values, sizes.amax(1), sizes.amax(2), small=small):
        raise LeftToStockError(FLAGGED)
    return True


def svd(solvers: Solvers, matrices: Tensor, full_matrices: bool, compute_uv: bool) -> tuple[Tensor, ...]:
    """A wide matrix is decomposed as its adjoint."""
    (m, n), dtype = matrices.shape[-2:], matrices.dtype
    flat, precision = matrices.reshape(-1, m, n), torch.finfo(dtype)
    # The squares of single precision are all in the range of double precision.
    unit = unit_of(flat) if precision.bits == 64 else None
    tall = widened(flat) if unit is None else flat / unit
    tall = tall if m >= n else tall.mH
    as_stock_returns = partial(layouts.as_stock_returns, SVD, (matrices, full_matrices, compute_uv))
    if not compute_uv and unit is None:
        values = solvers.eigh(tall.mH @ tall, False)[0].flip(-1).clamp_(min=0).sqrt_()
        # A small value needs the vectors, since its square is mostly rounding.
        if not _check_small_values(flat, values):
            return as_stock_returns((flat, values.to(dtype.to_real()), flat))
    left, values, right = _with_vectors(tall, solvers, precision.eps, compute_uv and full_matrices and m != n)
    del tall
    on_host = values.cpu()
    _check_small_values(flat, on_host)
    vectors = [each.to(dtype) for each in (left, right)] if compute_uv else []
    if (np.diff(on_host.numpy()) > 0).any():
        values, order = values.sort(descending=True, stable=True)
        vectors = [_in_order(each, order) for each in vectors]
    values = (values if unit is None else values * unit[..., 0]).to(dtype.to_real())
    left, right = vectors[:: 1 if m >= n else -1] or (flat, flat)  # any tensors will do for unwanted ones
    return as_stock_returns((left, values, right.mH))


def _in_order(vectors: Tensor, order: Tensor) -> Tensor:
    """Column-major. Any further columns stay behind the others."""
    batch, _, count = vectors.shape
    if count > order.shape[-1]:
        further = torch.arange(order.shape[-1], count, device=order.device)
        order = torch.cat([order, further.expand(batch, -1)], 1)
    return vectors.mT.take_along_dim(order[..., None], 1).mT
