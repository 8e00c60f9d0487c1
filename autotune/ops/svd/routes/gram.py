"""The SVD through the Gram matrix on a GPU, with our eigensolver where that will do, or else cuSOLVER's."""

from __future__ import annotations

import contextlib
from typing import Any

import torch
from torch import Tensor

from autotune.errors import FLAGGED, LeftToStockError, PastLimitError
from autotune.gpu import buffers, device
from autotune.ops.eigh import EIGH
from autotune.ops.eigh.kernels.syev import SYEV
from autotune.ops.eigh.routes.cusolver import solve_in_chunks, stretch_of
from autotune.ops.qr import QR
from autotune.ops.qr.kernels.geqrf_recursive import GEQRF
from autotune.ops.running.cusolver import on_cusolver
from autotune.ops.running.planned import route_on
from autotune.ops.running.routes import Route, Setup, leave_to_stock_unless_finite
from autotune.ops.svd.routes import by_gram

_LARGEST_FOR_OUR_SOLVER = 2560


def _by_cusolver(gram: Tensor, compute_v: bool) -> tuple[Tensor, Tensor]:
    leave_to_stock_unless_finite(gram.diagonal(0, 1, 2))  # or cuSOLVER may stall
    vectors, info = buffers.copied(gram), buffers.new_info(gram)
    values = gram.new_empty(gram.shape[:-1], dtype=torch.float64)
    solve_in_chunks(vectors, values, info, False, compute_v)
    is_sound = (info == 0) & ((stretch_of(vectors) <= 1) if compute_v else values.isfinite().all(1))
    if not is_sound.all():
        raise LeftToStockError(FLAGGED)
    return values, vectors


def load(setup: Setup) -> Route:
    own_eigh, qr = route_on(device.numbered, EIGH, SYEV).call, route_on(device.numbered, QR, GEQRF).call

    def for_float32(gram: Tensor, compute_v: bool) -> Any:
        """Our solver's vectors are as accurate as that needs. It declines equal eigenvalues."""
        if gram.shape[-1] <= _LARGEST_FOR_OUR_SOLVER:
            with contextlib.suppress(LeftToStockError, PastLimitError):
                return own_eigh(gram, "L", compute_v)
        return _by_cusolver(gram, compute_v)

    def call(matrices: Tensor, full_matrices: bool, compute_uv: bool) -> tuple[Tensor, ...]:
        if torch.finfo(matrices.dtype).bits == 32:
            device.numbered(matrices.get_device()).card().require_fast_float64()
        solvers = by_gram.Solvers(for_float32 if matrices.dtype == torch.float32 else _by_cusolver, qr)
        return by_gram.svd(solvers, matrices, full_matrices, compute_uv)

    return on_cusolver(call)
