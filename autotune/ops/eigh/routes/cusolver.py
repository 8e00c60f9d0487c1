"""cuSOLVER's divide and conquer: batched in chunks, or one matrix at a time over several streams."""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from functools import partial

import torch
from nvmath.bindings import cusolverDn
from torch import Tensor

from autotune.gpu import buffers, handles
from autotune.ops.eigh import EIGH
from autotune.ops.running import layouts
from autotune.ops.running.cusolver import on_cusolver
from autotune.ops.running.routes import Route, Setup

MAX_WORKSPACE_BYTES = 512 << 20  # unless one matrix needs more
_LONGEST_CHUNK = 4096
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


def _solve_on_streams(
    matrices: Tensor, values: Tensor, info: Tensor, is_upper: bool, compute_v: bool
) -> None:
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


def _eigh(solve: Solve, matrices: Tensor, triangle: str, compute_v: bool) -> tuple[Tensor, ...]:
    """cuSOLVER sees only finite numbers. A matrix that had others, or that failed, gets NaN afterwards."""
    is_upper, flat = triangle == "U", matrices.reshape(-1, *matrices.shape[-2:])
    vectors = torch.nan_to_num(flat, 0, 0, 0, out=flat.new_empty(flat.shape).mT)
    values, info = flat.new_empty(flat.shape[:-1], dtype=flat.dtype.to_real()), buffers.new_info(flat)
    if flat.is_complex():
        vectors.diagonal(0, 1, 2).imag.zero_()
    solve(vectors, values, info, is_upper, compute_v)
    read = flat.triu() if is_upper else flat.tril()
    if read.is_complex():
        read.diagonal(0, 1, 2).imag.zero_()
    is_spoilt = read.mul_(0).sum((1, 2)).isnan().logical_or_(info)  # only a finite number times 0 is 0
    values.masked_fill_(is_spoilt[:, None], torch.nan)
    if compute_v:
        vectors.masked_fill_(is_spoilt[:, None, None], torch.nan)
    return layouts.as_stock_returns(EIGH, (matrices, triangle, compute_v), (values, vectors))


def batched(setup: Setup) -> Route:
    return on_cusolver(partial(_eigh, solve_in_chunks))


def streams(setup: Setup) -> Route:
    return on_cusolver(partial(_eigh, _solve_on_streams), spread=True)
