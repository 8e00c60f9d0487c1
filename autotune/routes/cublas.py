"""cuBLAS's batched inverses, on torch's own handle and stream."""

import torch
from nvmath.bindings import cublas
from torch import Tensor

from autotune.routes import Result, Route, Setup, staging
from autotune.routes.staging import Staged

_MATINV = {"s": cublas.smatinv_batched, "d": cublas.dmatinv_batched}
_GETRF = {"s": cublas.sgetrf_batched, "d": cublas.dgetrf_batched}
_GETRI = {"s": cublas.sgetri_batched, "d": cublas.dgetri_batched}


def matinv(setup: Setup) -> Route:
    def call(matrices: Tensor) -> Result:
        s = Staged(matrices, for_matinv=True)
        handle = torch.cuda.current_blas_handle()
        _MATINV[s.letter](handle, s.n, s.lu_pointers, s.n, s.inverse_pointers, s.n, s.info, s.batch)
        return s.result()

    staging.prepare()
    return Route(call)


def getri(setup: Setup) -> Route:
    def call(matrices: Tensor) -> Result:
        s = Staged(matrices)
        handle = torch.cuda.current_blas_handle()
        _GETRF[s.letter](handle, s.n, s.lu_pointers, s.n, s.pivots, s.info, s.batch)
        _GETRI[s.letter](
            handle, s.n, s.lu_pointers, s.n, s.pivots, s.inverse_pointers, s.n, s.solve_info, s.batch
        )
        return s.result()

    staging.prepare()
    return Route(call)
