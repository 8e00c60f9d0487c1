"""MAGMA's batched routines, called directly."""

from __future__ import annotations

from functools import partial

import torch
from torch import Tensor

from autotune.core.names import MAGMA
from autotune.gpu import buffers, driver, handles, magma
from autotune.gpu.nvrtc import current_stream
from autotune.ops.lu.routes import nonfinite, operands, staging
from autotune.ops.lu.routes.staging import Staged
from autotune.ops.running.magma import Caller, in_parts
from autotune.ops.running.routes import Factored, Result, Route, Setup

_MAX_COLUMNS = 1024  # the batched LU solve starts a thread for each, all in one block
_ONE_KERNEL_UP_TO = 32  # this LU kernel always names a pivot inside the matrix


def _before_lu(device: int) -> None:
    """MAGMA clears `info` on the default stream, where it would overtake work on the caller's."""
    if current_stream(device):
        driver.wait()


def _solve_staged(library: magma.Magma, s: Staged, queue: int) -> None:
    for first in range(0, s.n, _MAX_COLUMNS):
        pointers = s.inverse_pointers
        if first:
            start = s.inverse + first * s.matrix_bytes // s.n
            shifted = torch.arange(s.batch, device=s.device) * s.matrix_bytes + start
            pointers = shifted.data_ptr()
        columns = min(_MAX_COLUMNS, s.n - first)
        library.getrs(s.letter, s.n, columns, s.lu_pointers, s.pivot_pointers, pointers, s.batch, queue)


def _inverse(setup: Setup, *, kept: bool, solve_with_torch: bool = False) -> Route:
    library = magma.load(setup.magma_path)
    library.require("getrf", *(() if solve_with_torch else ("getrs",)))
    staging.prepare()

    def call(matrices: Tensor) -> Result:
        s = Staged(matrices, with_identity=True)
        _before_lu(s.device)
        with handles.magma_queue(library, s.device, kept=kept) as queue:
            library.getrf(s.letter, s.n, s.lu_pointers, s.pivot_pointers, s.info, s.batch, queue)
            if s.n > _ONE_KERNEL_UP_TO:
                s.clamp_pivots()
            if solve_with_torch:
                s.solve_with_torch()
            else:
                _solve_staged(library, s, queue)
        return nonfinite.inverse(s, MAGMA)

    return Route(call)


def new_queue(setup: Setup) -> Route:
    return _inverse(setup, kept=False)


def kept_queue(setup: Setup) -> Route:
    return _inverse(setup, kept=True)


def lu_torch_solve(setup: Setup) -> Route:
    return _inverse(setup, kept=True, solve_with_torch=True)


def _lu_factor(caller: Caller, matrices: Tensor) -> Factored:
    lu, pivots, info = operands.for_lu(matrices)
    if caller.kept:
        _before_lu(lu.get_device())
    else:
        driver.wait()
    pivots.fill_(1)  # MAGMA may leave some unset, and then reads them
    with caller.ready(lu, pivots) as (queue, (each_lu, each_pivots)):
        caller.library.getrf(
            buffers.LETTERS[lu.dtype], lu.shape[-1], each_lu.data_ptr(), each_pivots.data_ptr(),
            info.data_ptr(), info.numel(), queue,
        )  # fmt: skip
    return lu, pivots, info


def _lu_solve(caller: Caller, lu: Tensor, pivots: Tensor, rhs: Tensor) -> Tensor:
    lu, pivots, solution = operands.for_lu_solve(lu, pivots, rhs)
    letter, (n, nrhs) = buffers.LETTERS[lu.dtype], solution.shape[-2:]
    with caller.ready(lu, pivots, solution) as (queue, arrays):
        for first in range(0, nrhs, _MAX_COLUMNS):
            if first:
                arrays[-1] += _MAX_COLUMNS * n * lu.element_size()  # the last solve has been waited for
            for count, (own_lu, own_pivots, own_solution) in in_parts(arrays):
                columns = min(_MAX_COLUMNS, nrhs - first)
                caller.library.getrs(letter, n, columns, own_lu, own_pivots, own_solution, count, queue)
    return solution


def lu_factor(setup: Setup) -> Route:
    return Route(partial(_lu_factor, Caller(setup, "getrf", kept=False)))


def lu_factor_on_kept_queue(setup: Setup) -> Route:
    return Route(partial(_lu_factor, Caller(setup, "getrf", kept=True)))


def lu_solve(setup: Setup) -> Route:
    return Route(partial(_lu_solve, Caller(setup, "getrs", kept=False)))


def lu_solve_on_kept_queue(setup: Setup) -> Route:
    return Route(partial(_lu_solve, Caller(setup, "getrs", kept=True)))
