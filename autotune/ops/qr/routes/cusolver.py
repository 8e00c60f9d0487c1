"""cuSOLVER's QR, one matrix at a time, spread over several streams."""

from __future__ import annotations

from nvmath.bindings import cusolverDn
from torch import Tensor

from autotune.gpu import buffers, handles
from autotune.ops.qr import QR
from autotune.ops.running import layouts
from autotune.ops.running.cusolver import on_cusolver
from autotune.ops.running.routes import Route, Setup

_GEQRF, _GEQRF_SIZE = (buffers.routines(cusolverDn, name) for name in ("geqrf", "geqrf_buffer_size"))
_ORGQR, _ORGQR_SIZE = (
    {
        dtype: getattr(cusolverDn, f"{letter}{'un' if dtype.is_complex else 'or'}gqr{ending}")
        for dtype, letter in buffers.LETTERS.items()
    }
    for ending in ("", "_buffer_size")
)


def factors(matrices: Tensor, basis_size: int) -> tuple[Tensor, Tensor]:
    """So many columns of Q, which may be none, and R. The matrices have one batch axis."""
    (batch, m, n), dtype, solver = matrices.shape, matrices.dtype, handles.solver(matrices.get_device())
    k, packed = min(m, n), matrices.new_empty(batch, max(n, basis_size), m).mT
    packed[..., :n] = matrices
    taus, info = matrices.new_empty(batch, k), buffers.new_info(matrices)
    each = list(buffers.addresses(packed, taus, info))

    size = _GEQRF_SIZE[dtype](solver, m, n, packed.data_ptr(), m)

    def factor(handle: int, index: int, workspace: int) -> None:
        own, own_taus, own_info = each[index]
        _GEQRF[dtype](handle, m, n, own, m, own_taus, workspace, size, own_info)

    def form_basis(handle: int, index: int, workspace: int) -> None:
        own, own_taus, own_info = each[index]
        _ORGQR[dtype](handle, m, basis_size, k, own, m, own_taus, workspace, size, own_info)

    handles.one_by_one(packed, batch, size, factor, spread=True)
    triangle = buffers.copied(packed[:, : max(k, basis_size), :n]).triu_()
    if basis_size:
        size = _ORGQR_SIZE[dtype](solver, m, basis_size, k, packed.data_ptr(), m, taus.data_ptr())
        handles.one_by_one(packed, batch, size, form_basis, spread=True)
    return packed[..., :basis_size], triangle


def _qr(matrices: Tensor, mode: str) -> tuple[Tensor, ...]:
    m, n = matrices.shape[-2:]
    size = {"reduced": min(m, n), "complete": m, "r": 0}[mode]
    return layouts.as_stock_returns(QR, (matrices, mode), factors(matrices.reshape(-1, m, n), size))


def streams(setup: Setup) -> Route:
    return on_cusolver(_qr, spread=True)
