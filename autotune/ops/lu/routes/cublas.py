"""cuBLAS's batched routines, on torch's own handle and stream."""

from __future__ import annotations

import ctypes

from nvmath.bindings import cublas
from torch import Tensor

from autotune.core.names import CUBLAS
from autotune.gpu import buffers, handles
from autotune.ops.lu.routes import nonfinite, operands, staging
from autotune.ops.lu.routes.staging import Staged
from autotune.ops.running.routes import Factored, Result, Route, Setup

_MATINV, _GETRF, _GETRI, _GETRS = (
    buffers.routines(cublas, f"{name}_batched") for name in ("matinv", "getrf", "getri", "getrs")
)


def matinv(setup: Setup) -> Route:
    def call(matrices: Tensor) -> Result:
        s = Staged(matrices, for_matinv=True)
        handle = handles.blas()
        _MATINV[s.dtype](handle, s.n, s.lu_pointers, s.n, s.inverse_pointers, s.n, s.info, s.batch)
        return nonfinite.inverse_of_transpose(s)

    staging.prepare()
    return Route(call)


def getri(setup: Setup) -> Route:
    def call(matrices: Tensor) -> Result:
        s = Staged(matrices)
        handle = handles.blas()
        _GETRF[s.dtype](handle, s.n, s.lu_pointers, s.n, s.pivots, s.info, s.batch)
        _GETRI[s.dtype](
            handle, s.n, s.lu_pointers, s.n, s.pivots, s.inverse_pointers, s.n, s.solve_info, s.batch
        )
        return nonfinite.inverse(s, CUBLAS)

    staging.prepare()
    return Route(call)


def lu_factor(setup: Setup) -> Route:
    def call(matrices: Tensor) -> Factored:
        lu, pivots, info = operands.for_lu(matrices)
        n, batch = lu.shape[-1], info.numel()
        each = buffers.pointers(lu, batch)
        handle = handles.blas()
        _GETRF[lu.dtype](handle, n, each.data_ptr(), n, pivots.data_ptr(), info.data_ptr(), batch)
        return lu, pivots, info

    return Route(call)


def lu_solve(setup: Setup) -> Route:
    def call(lu: Tensor, pivots: Tensor, rhs: Tensor) -> Tensor:
        lu, pivots, solution = operands.for_lu_solve(lu, pivots, rhs)
        (n, nrhs), batch = solution.shape[-2:], buffers.count(lu)
        each_lu, each_solution = buffers.pointers(lu, batch), buffers.pointers(solution, batch)
        bad_argument = ctypes.c_int()
        _GETRS[lu.dtype](
            handles.exact_blas(), buffers.AS_IS, n, nrhs, each_lu.data_ptr(), n,
            pivots.data_ptr(), each_solution.data_ptr(), n, ctypes.addressof(bad_argument), batch,
        )  # fmt: skip
        return solution

    return Route(call)
