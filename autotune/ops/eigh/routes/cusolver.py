"""cuSOLVER's divide and conquer: batched in chunks, or one matrix at a time over several streams."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Callable
from functools import partial

import torch
from nvmath.bindings import cusolverDn
from torch import Tensor

from autotune.errors import FLAGGED, LeftToStockError
from autotune.gpu import buffers, handles
from autotune.ops import stock
from autotune.ops.eigh import EIGH
from autotune.ops.eigh.stock import BY_JACOBI
from autotune.ops.loops import LARGEST_BATCHED
from autotune.ops.running import grading, layouts
from autotune.ops.running.cusolver import on_cusolver
from autotune.ops.running.routes import Route, Setup

MAX_WORKSPACE_BYTES = 512 << 20  # unless one matrix needs more
_LONGEST_CHUNK = 4096
# On a diagonal matrix, stock's Jacobi method takes a seventh of a reduction's time. So under this batch we
# look for those first.
_SHORT_BATCH = 8
_DATA_TYPES = {torch.float32: 0, torch.float64: 1, torch.complex64: 4, torch.complex128: 5}  # CUDA's names

Solve = Callable[[Tensor, Tensor, Tensor, bool, bool], None]


def _described(matrices: Tensor, own: int, values: int, is_upper: bool, compute_v: bool) -> tuple[int, ...]:
    """The arguments that follow the handle, with the addresses of a matrix and of its values."""
    dtype, real, n = _DATA_TYPES[matrices.dtype], _DATA_TYPES[matrices.dtype.to_real()], matrices.shape[-1]
    return 0, compute_v, is_upper, n, dtype, own, n, real, values, dtype


def solve_in_chunks(matrices: Tensor, values: Tensor, info: Tensor, is_upper: bool, compute_v: bool) -> None:
    """In place. The workspace grows with the chunk, by a quarter of a MiB or more for each matrix."""
    solver, batch = handles.solver(matrices.get_device()), len(matrices)
    first = _described(matrices, matrices.data_ptr(), values.data_ptr(), is_upper, compute_v)
    chunk = min(batch, _LONGEST_CHUNK)
    while (sizes := cusolverDn.xsyev_batched_buffer_size(solver, *first, chunk))[
        0
    ] > MAX_WORKSPACE_BYTES and chunk > 1:
        chunk = (chunk + 1) // 2
    workspace, on_host = matrices.new_empty(sizes[0], dtype=torch.uint8), (ctypes.c_char * sizes[1])()
    for start in range(0, batch, chunk):
        if matrices.is_complex() and compute_v:
            workspace.zero_()  # or cuSOLVER 11.7.1 gives wrong vectors (pytorch/pytorch#192483)
        own, own_values, own_info = (
            each.data_ptr() + start * each.nbytes // batch for each in (matrices, values, info)
        )
        cusolverDn.xsyev_batched(
            solver, *_described(matrices, own, own_values, is_upper, compute_v), workspace.data_ptr(),
            sizes[0], ctypes.addressof(on_host), sizes[1], own_info, min(chunk, batch - start),
        )  # fmt: skip


def solve_on_streams(matrices: Tensor, values: Tensor, info: Tensor, is_upper: bool, compute_v: bool) -> None:
    each, solver = list(buffers.addresses(matrices, values, info)), handles.solver(matrices.get_device())
    size, host_size = cusolverDn.xsyevd_buffer_size(
        solver, *_described(matrices, each[0][0], each[0][1], is_upper, compute_v)
    )
    on_host = (ctypes.c_char * host_size)()

    def step(handle: int, index: int, workspace: int) -> None:
        own, own_values, own_info = each[index]
        described = _described(matrices, own, own_values, is_upper, compute_v)
        cusolverDn.xsyevd(handle, *described, workspace, size, ctypes.addressof(on_host), host_size, own_info)

    handles.one_by_one(matrices, len(each), -(-size // matrices.element_size()), step, spread=True)


def _finite_copy(matrices: Tensor) -> Tensor:
    """Column-major. cuSOLVER may stall on NaN, or give up on the other matrices."""
    copy = torch.nan_to_num(matrices, 0, 0, 0, out=matrices.new_empty(matrices.shape).mT)
    if copy.is_complex():
        copy.diagonal(0, 1, 2).imag.zero_()
    return copy


def _has_entry_that_is_not_finite(matrices: Tensor, is_upper: bool) -> Tensor:
    read = matrices.triu() if is_upper else matrices.tril()
    if read.is_complex():
        read.diagonal(0, 1, 2).imag.zero_()
    return read.mul_(0).sum((1, 2)).isnan()  # only a finite number times 0 is 0


def _stock_would_loop(matrices: Tensor) -> bool:
    """Over the batch, with syevj or syevd. In a capture it cannot run at all."""
    batch, _, n = matrices.shape
    releases = stock.installed().build.releases
    loops = (batch == 1 or n > LARGEST_BATCHED) and any(each.loops_over_eigenproblems for each in releases)
    return loops and not torch.cuda.is_current_stream_capturing()


def _is_diagonal(matrices: Tensor) -> bool:
    """Without its first entry, a matrix falls into rows of n + 1 that each end on the diagonal."""
    n = matrices.shape[-1]
    return not matrices.flatten(1)[:, 1:].unflatten(1, (n - 1, n + 1))[..., :n].any()


def _of_diagonal(matrices: Tensor) -> tuple[Tensor, Tensor]:
    values, order = matrices.diagonal(0, 1, 2).sort(dim=1, stable=True)
    vectors = torch.zeros_like(matrices, memory_format=torch.contiguous_format).scatter_(
        2, order[..., None], 1
    )
    tiny = torch.finfo(values.dtype).tiny
    # Stock raises on a matrix that is all subnormal. The sorted ends show that more cheaply than `grading`.
    for own in values.tolist():  # NaN is sorted last
        if not (math.isfinite(own[0]) and math.isfinite(own[-1])) or 0 < max(-own[0], own[-1]) < tiny:
            raise LeftToStockError(FLAGGED)
    return values, vectors.mT


def _is_badly_scaled(matrices: Tensor, is_upper: bool, values: Tensor) -> bool:
    read = (matrices.triu() if is_upper else matrices.tril()).abs()
    rows = values, torch.maximum(read.amax(1), read.amax(2)), read.diagonal(0, 1, 2)
    values, scales, diagonals = torch.stack(rows).cpu()
    return (
        grading.is_any_subnormal(scales)  # stock's syevj raises then
        or grading.may_lose_small_values(values, scales)
        or grading.is_any_saddle_point(values, scales, diagonals)
    )


def stretch_of(vectors: Tensor) -> Tensor:
    """How far the sum of the columns' squared lengths is from n, over what rounding may leave.

    Where squares underflow, as on a matrix of ones, cuSOLVER makes a reflection that is not unitary, and does
    not report it. All that such a reflection adds to VᴴV shows in this sum.
    """
    excess: Tensor = torch.linalg.vector_norm(vectors, dim=1).square_().sub_(1).sum(1)
    return excess.abs_().div_(8 * (2 + vectors.shape[-1]) * torch.finfo(vectors.dtype).eps)


def _eigh(solve: Solve, matrices: Tensor, triangle: str, compute_v: bool) -> tuple[Tensor, ...]:
    """Like stock, it waits to see whether a matrix has failed. Under a capture it cannot, and leaves NaN."""
    is_upper, flat = triangle == "U", matrices.reshape(-1, *matrices.shape[-2:])
    stock_loops = _stock_would_loop(flat)
    stock_runs_jacobi = stock_loops and flat.dtype == torch.float32 and flat.shape[-1] in BY_JACOBI
    if stock_runs_jacobi and len(flat) < _SHORT_BATCH and _is_diagonal(flat):
        return layouts.as_stock_returns(EIGH, (matrices, triangle, compute_v), _of_diagonal(flat))
    vectors = _finite_copy(flat)
    values, info = flat.new_empty(flat.shape[:-1], dtype=flat.dtype.to_real()), buffers.new_info(flat)
    solve(vectors, values, info, is_upper, compute_v)
    is_flagged = _has_entry_that_is_not_finite(flat, is_upper).logical_or_(info)
    # The batched routine loses more digits than either of those in stock's loop.
    stock_may_keep_more_digits = stock_runs_jacobi or (stock_loops and solve is solve_in_chunks)
    if stock_may_keep_more_digits and _is_badly_scaled(flat, is_upper, values):
        raise LeftToStockError(FLAGGED)
    is_stretched = (stretch_of(vectors) <= 1).logical_not_() if compute_v else is_flagged
    if torch.cuda.is_current_stream_capturing():
        values.masked_fill_((is_flagged | is_stretched)[:, None], torch.nan)
        vectors.masked_fill_((is_flagged | is_stretched)[:, None, None], torch.nan)
    elif (is_flagged | is_stretched).any():
        if is_flagged.any():
            raise LeftToStockError(FLAGGED)
        # Stock may run the same routine, and would not notice.
        stretched = is_stretched.nonzero()[:, 0]
        by_lapack = torch.linalg.eigh(flat[stretched].cpu(), triangle)
        values[stretched], vectors[stretched] = (each.to(flat.device) for each in by_lapack)
    return layouts.as_stock_returns(EIGH, (matrices, triangle, compute_v), (values, vectors))


def batched(setup: Setup) -> Route:
    return on_cusolver(partial(_eigh, solve_in_chunks))


def streams(setup: Setup) -> Route:
    return on_cusolver(partial(_eigh, solve_on_streams), spread=True)
