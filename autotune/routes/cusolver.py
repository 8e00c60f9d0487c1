"""cuSOLVER: one matrix at a time, on the current stream or spread over several; and its batched Cholesky."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from nvmath.bindings import cusolverDn
from torch import Tensor

from autotune.gpu import buffers, handles
from autotune.gpu.buffers import AS_IS
from autotune.ops.catalog import CUSOLVER
from autotune.routes import Factored, Result, Route, Setup, nonfinite, staging
from autotune.routes.staging import Staged

_GETRF, _GETRF_SIZE, _GETRS, _POTRF, _POTRF_SIZE, _POTRF_BATCHED, _POTRS, _POTRS_BATCHED = (
    buffers.routines(cusolverDn, name)
    for name in (
        "getrf", "getrf_buffer_size", "getrs", "potrf", "potrf_buffer_size", "potrf_batched", "potrs",
        "potrs_batched",
    )
)  # fmt: skip


def _route(call: Callable[..., Any], *, spread: bool = False) -> Route:
    """Handles move the state, so they are made now and not in the middle of a sweep."""
    handles.solver(torch.cuda.current_device())
    if spread:
        handles.lanes(torch.cuda.current_device())
    return Route(call)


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
    return _route(call, spread=spread)


def loop(setup: Setup) -> Route:
    return _inverse(spread=False)


def streams(setup: Setup) -> Route:
    return _inverse(spread=True)


def streams_lu_torch_solve(setup: Setup) -> Route:
    return _inverse(spread=True, solve_with_torch=True)


def _lu_factor(matrices: Tensor, spread: bool = False) -> Factored:
    lu, pivots, info = buffers.for_lu(matrices)
    n, each = lu.shape[-1], list(buffers.addresses(lu, pivots, info))

    def step(handle: int, index: int, workspace: int) -> None:
        own_lu, own_pivots, own_info = each[index]
        _GETRF[lu.dtype](handle, n, n, own_lu, n, workspace, own_pivots, own_info)

    size = _GETRF_SIZE[lu.dtype](handles.solver(lu.get_device()), n, n, lu.data_ptr(), n)
    handles.one_by_one(lu, len(each), size, step, spread=spread)
    return lu, pivots, info


def lu_factor_loop(setup: Setup) -> Route:
    return _route(_lu_factor)


def lu_factor_streams(setup: Setup) -> Route:
    return _route(partial(_lu_factor, spread=True), spread=True)


def lu_solve_loop(setup: Setup) -> Route:
    def call(lu: Tensor, pivots: Tensor, rhs: Tensor) -> Tensor:
        lu, pivots, solution = buffers.for_lu_solve(lu, pivots, rhs)
        (n, nrhs), handle, info = solution.shape[-2:], handles.solver(lu.get_device()), _unread_info(lu)
        for own_lu, own_pivots, own_solution in buffers.addresses(lu, pivots, solution):
            _GETRS[lu.dtype](handle, AS_IS, n, nrhs, own_lu, n, own_pivots, own_solution, n, info.data_ptr())
        return solution

    return _route(call)


def _unread_info(like: Tensor) -> Tensor:
    """A solve reports only bad arguments there, and the binding raises on those."""
    return like.new_empty(1, dtype=torch.int32)


def _cholesky(
    factor_in_place: Callable[[Tensor, Tensor, bool], None], matrices: Tensor, upper: bool
) -> Result:
    factor, info = buffers.copied(matrices), buffers.new_info(matrices)
    factor_in_place(factor, info, upper)
    return factor.triu_() if upper else factor.tril_(), info


def _potrf_batched(factor: Tensor, info: Tensor, upper: bool) -> None:
    n, batch, handle = factor.shape[-1], info.numel(), handles.solver(factor.get_device())
    each = buffers.pointers(factor, batch)
    _POTRF_BATCHED[factor.dtype](handle, int(upper), n, each.data_ptr(), n, info.data_ptr(), batch)


def _potrf(factor: Tensor, info: Tensor, upper: bool, spread: bool = False) -> None:
    n, each = factor.shape[-1], list(buffers.addresses(factor, info))
    size = _POTRF_SIZE[factor.dtype](handles.solver(factor.get_device()), int(upper), n, factor.data_ptr(), n)

    def step(handle: int, index: int, workspace: int) -> None:
        own_factor, own_info = each[index]
        _POTRF[factor.dtype](handle, int(upper), n, own_factor, n, workspace, size, own_info)

    handles.one_by_one(factor, len(each), size, step, spread=spread)


def cholesky_batched(setup: Setup) -> Route:
    return _route(partial(_cholesky, _potrf_batched))


def cholesky_loop(setup: Setup) -> Route:
    return _route(partial(_cholesky, _potrf))


def cholesky_streams(setup: Setup) -> Route:
    return _route(partial(_cholesky, partial(_potrf, spread=True)), spread=True)


def _potrs(factor: Tensor, solution: Tensor, upper: bool) -> None:
    (n, nrhs), handle, info = solution.shape[-2:], handles.solver(factor.get_device()), _unread_info(factor)
    for own_factor, own_solution in buffers.addresses(factor, solution):
        _POTRS[factor.dtype](handle, int(upper), n, nrhs, own_factor, n, own_solution, n, info.data_ptr())


def _potrs_batched(factor: Tensor, solution: Tensor, upper: bool) -> None:
    (n, nrhs), batch, info = solution.shape[-2:], buffers.count(factor), _unread_info(factor)
    each_factor, each_solution = buffers.pointers(factor, batch), buffers.pointers(solution, batch)
    _POTRS_BATCHED[factor.dtype](
        handles.solver(factor.get_device()), int(upper), n, nrhs, each_factor.data_ptr(), n,
        each_solution.data_ptr(), n, info.data_ptr(), batch,
    )  # fmt: skip


def cholesky_solve_loop(setup: Setup) -> Route:
    return _route(buffers.cholesky_call(setup.op, _potrs, buffers.copied))


cholesky_inverse_loop = cholesky_solve_loop


def cholesky_solve_batched(setup: Setup) -> Route:
    return _route(buffers.cholesky_call(setup.op, _potrs_batched, buffers.copied))
