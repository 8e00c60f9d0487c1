"""cuSOLVER: one matrix at a time, on the current stream or spread over several."""

from __future__ import annotations

from functools import partial

from nvmath.bindings import cusolverDn
from torch import Tensor

from autotune.core.names import CUSOLVER
from autotune.gpu import buffers, handles
from autotune.gpu.buffers import AS_IS
from autotune.ops.lu.routes import nonfinite, operands, staging
from autotune.ops.lu.routes.staging import Staged
from autotune.ops.running.cusolver import on_cusolver, unread_info
from autotune.ops.running.routes import Factored, Result, Route, Setup

_GETRF, _GETRF_SIZE, _GETRS = (
    buffers.routines(cusolverDn, name) for name in ("getrf", "getrf_buffer_size", "getrs")
)


def _inverse(*, spread: bool, solve_with_torch: bool = False) -> Route:
    def call(matrices: Tensor) -> Result:
        s = Staged(matrices, with_identity=True)

        def step(handle: int, index: int, workspace: int) -> None:
            lu, pivots = s.lu + index * s.matrix_bytes, s.pivots + 4 * index * s.n
            _GETRF[s.dtype](handle, s.n, s.n, lu, s.n, workspace, pivots, s.info + 4 * index)
            if not solve_with_torch:
                inverse, info = s.inverse + index * s.matrix_bytes, s.solve_info + 4 * index
                _GETRS[s.dtype](handle, AS_IS, s.n, s.n, lu, s.n, pivots, inverse, s.n, info)

        size = _GETRF_SIZE[s.dtype](handles.solver(s.device), s.n, s.n, s.lu, s.n)
        handles.one_by_one(matrices, s.batch, size, step, spread=spread)
        if solve_with_torch:
            s.solve_with_torch()
        return nonfinite.inverse(s, CUSOLVER)

    staging.prepare()
    return on_cusolver(call, spread=spread)


def loop(setup: Setup) -> Route:
    return _inverse(spread=False)


def streams(setup: Setup) -> Route:
    return _inverse(spread=True)


def streams_lu_torch_solve(setup: Setup) -> Route:
    return _inverse(spread=True, solve_with_torch=True)


def _lu_factor(matrices: Tensor, spread: bool = False) -> Factored:
    lu, pivots, info = operands.for_lu(matrices)
    n, each = lu.shape[-1], list(buffers.addresses(lu, pivots, info))

    def step(handle: int, index: int, workspace: int) -> None:
        own_lu, own_pivots, own_info = each[index]
        _GETRF[lu.dtype](handle, n, n, own_lu, n, workspace, own_pivots, own_info)

    size = _GETRF_SIZE[lu.dtype](handles.solver(lu.get_device()), n, n, lu.data_ptr(), n)
    handles.one_by_one(lu, len(each), size, step, spread=spread)
    return lu, pivots, info


def lu_factor_loop(setup: Setup) -> Route:
    return on_cusolver(_lu_factor)


def lu_factor_streams(setup: Setup) -> Route:
    return on_cusolver(partial(_lu_factor, spread=True), spread=True)


def lu_solve_loop(setup: Setup) -> Route:
    def call(lu: Tensor, pivots: Tensor, rhs: Tensor) -> Tensor:
        lu, pivots, solution = operands.for_lu_solve(lu, pivots, rhs)
        (n, nrhs), handle, info = solution.shape[-2:], handles.solver(lu.get_device()), unread_info(lu)
        for own_lu, own_pivots, own_solution in buffers.addresses(lu, pivots, solution):
            _GETRS[lu.dtype](handle, AS_IS, n, nrhs, own_lu, n, own_pivots, own_solution, n, info.data_ptr())
        return solution

    return on_cusolver(call)
