"""cuSOLVER: batched, or one matrix at a time on the current stream or spread over several."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from nvmath.bindings import cusolverDn
from torch import Tensor

from autotune.gpu import buffers, handles
from autotune.ops.cholesky.routes import solving
from autotune.ops.running.cusolver import on_cusolver, unread_info
from autotune.ops.running.routes import Result, Route, Setup

_POTRF, _POTRF_SIZE, _POTRF_BATCHED, _POTRS, _POTRS_BATCHED = (
    buffers.routines(cusolverDn, name)
    for name in ("potrf", "potrf_buffer_size", "potrf_batched", "potrs", "potrs_batched")
)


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
    return on_cusolver(partial(_cholesky, _potrf_batched))


def cholesky_loop(setup: Setup) -> Route:
    return on_cusolver(partial(_cholesky, _potrf))


def cholesky_streams(setup: Setup) -> Route:
    return on_cusolver(partial(_cholesky, partial(_potrf, spread=True)), spread=True)


def _potrs(factor: Tensor, solution: Tensor, upper: bool) -> None:
    (n, nrhs), handle, info = solution.shape[-2:], handles.solver(factor.get_device()), unread_info(factor)
    for own_factor, own_solution in buffers.addresses(factor, solution):
        _POTRS[factor.dtype](handle, int(upper), n, nrhs, own_factor, n, own_solution, n, info.data_ptr())


def _potrs_batched(factor: Tensor, solution: Tensor, upper: bool) -> None:
    (n, nrhs), batch, info = solution.shape[-2:], buffers.count(factor), unread_info(factor)
    each_factor, each_solution = buffers.pointers(factor, batch), buffers.pointers(solution, batch)
    _POTRS_BATCHED[factor.dtype](
        handles.solver(factor.get_device()), int(upper), n, nrhs, each_factor.data_ptr(), n,
        each_solution.data_ptr(), n, info.data_ptr(), batch,
    )  # fmt: skip


def solve_loop(setup: Setup) -> Route:
    return on_cusolver(solving.for_right_hand_sides(_potrs, buffers.copied))


def solve_batched(setup: Setup) -> Route:
    return on_cusolver(solving.for_right_hand_sides(_potrs_batched, buffers.copied))


def inverse_loop(setup: Setup) -> Route:
    return on_cusolver(solving.for_the_identity(_potrs, buffers.copied))
