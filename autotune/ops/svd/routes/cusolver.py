"""cuSOLVER's SVD by the polar decomposition, and its batched Jacobi method after a QR."""

from __future__ import annotations

import ctypes

import torch
from nvmath.bindings import cusolverDn
from torch import Tensor

from autotune.gpu import buffers, handles
from autotune.ops.checking.precise import widened
from autotune.ops.qr.routes.cusolver import factors
from autotune.ops.running import layouts
from autotune.ops.running.cusolver import data_types, on_cusolver, tamed, untamed
from autotune.ops.running.routes import Route, Setup
from autotune.ops.svd import SVD


def _polar(matrices: Tensor, full_matrices: bool, compute_uv: bool) -> tuple[Tensor, ...]:
    scaled, unit = tamed(matrices)
    (batch, m, n), (dtype, real) = scaled.shape, data_types(scaled)
    k, is_reduced = min(m, n), not (full_matrices and compute_uv)
    left, right = (scaled.new_empty(batch, k if is_reduced else side, side).mT for side in (m, n))
    values, info = unit.new_empty(batch, k), buffers.new_info(scaled)
    solver, each = (
        handles.solver(scaled.get_device()),
        list(buffers.addresses(scaled, values, left, right, info)),
    )

    def described(a: int, s: int, u: int, v: int) -> tuple[int, ...]:
        return solver, 0, compute_uv, is_reduced, m, n, dtype, a, m, real, s, dtype, u, m, dtype, v, n, dtype

    on_device, on_host = cusolverDn.xgesvdp_buffer_size(*described(*each[0][:-1]))
    workspace, host_workspace = scaled.new_empty(on_device, dtype=torch.uint8), (ctypes.c_char * on_host)()
    spaces = workspace.data_ptr(), on_device, ctypes.addressof(host_workspace), on_host
    for *own, own_info in each:
        cusolverDn.xgesvdp(*described(*own), *spaces, own_info)
    untamed(values, unit, info, *(left, right) * compute_uv)
    return layouts.as_stock_returns(SVD, (matrices, full_matrices, compute_uv), (left, values, right.mH))


def _qr_first(matrices: Tensor, full_matrices: bool, compute_uv: bool) -> tuple[Tensor, ...]:
    """Stock gives a whole batch to cuSOLVER only if both sides are short, and those of R are."""
    scaled, unit = tamed(matrices)
    m, n = scaled.shape[-2:]
    k = min(m, n)
    left, triangle = factors(scaled, (m if full_matrices else k) * compute_uv)
    inner, values, right = torch.ops.aten._linalg_svd(triangle[:, :k], full_matrices, compute_uv)
    if compute_uv:
        left[..., :k] = widened(left[..., :k]) @ widened(inner)  # so that it is never in TF32
    untamed(values, unit, unit.new_zeros(len(unit)), *(left, right) * compute_uv)
    return layouts.as_stock_returns(SVD, (matrices, full_matrices, compute_uv), (left, values, right))


def polar(setup: Setup) -> Route:
    return on_cusolver(_polar)


def qr_first(setup: Setup) -> Route:
    return on_cusolver(_qr_first, spread=True)
