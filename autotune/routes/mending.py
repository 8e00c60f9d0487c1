"""Stock's `info` and NaN, from a route that factors with another library (docs/routes.md).

Stock gives a single matrix to cuSOLVER, and a batch to routines that treat NaN and infinity otherwise.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from autotune import stock
from autotune.catalog import CUBLAS, CUSOLVER, MAGMA, RouteSpec
from autotune.routes import Factored, Result, staging, tensors

_THREADS = 512
_MAGMA_ODD_ABOVE = 512  # there its LU changes kernels, and even the info of a zero matrix is its own
_STOCK_HAS_MAGMA_LU = torch.cuda.has_magma and torch.__version__ < "2.15"


def _stock_library(n: int, batch: int) -> str:
    library = stock.lu_library(n, batch)
    if library == MAGMA and not _STOCK_HAS_MAGMA_LU:
        return CUSOLVER if n >= 512 else CUBLAS
    return library


def _mend_lu(
    library: str, matrices: Tensor, out: tuple[Tensor, ...], on_device: Callable[[], None], on_stock: Any
) -> None:
    n = matrices.shape[-1]
    stocks = _stock_library(n, out[-1].numel())
    if library == stocks:
        return
    if stocks == MAGMA and n > _MAGMA_ODD_ABOVE and not torch.cuda.is_current_stream_capturing():
        if out[-1].any() | ~matrices.sum().isfinite():  # stock waits for the device here too
            on_stock(matrices, out=out)
    elif CUSOLVER in (library, stocks):
        on_device()


def inverse(s: staging.Staged, library: str) -> Result:
    result = s.result()
    if library == CUSOLVER or s.batch == 1:  # cuBLAS has no inverse so large that MAGMA's would be odd
        launch = functools.partial(s.module.launch, "autotune_mend_lu", s.batch, _THREADS, s.argument)
        _mend_lu(library, s.matrices, result, launch, torch.linalg.inv_ex)
    return result


def _launch(kernel: str, matrices: Tensor, factor: Tensor, pivots: int, info: Tensor) -> None:
    source, strides = tensors.readable(matrices)
    n, batch = matrices.shape[-1], info.numel()
    argument = staging.ARGUMENT.pack(
        source.data_ptr(), *strides, n, batch, factor.data_ptr(), 0, pivots, 0, info.data_ptr(), 0
    )
    staging.module(factor.get_device(), factor.dtype).launch(kernel, batch, _THREADS, argument)


def mended(spec: RouteSpec, call: Callable[..., Any]) -> Callable[..., Any]:
    """The LU and Cholesky routes are timed as a patch would run them, and mended only for a program."""

    def lu_factor(matrices: Tensor) -> Factored:
        lu, pivots, info = result = call(matrices)
        launch = functools.partial(_launch, "autotune_mend_lu", matrices, lu, pivots.data_ptr(), info)
        _mend_lu(spec.library, matrices, result, launch, torch.linalg.lu_factor_ex)
        return lu, pivots, info

    def cholesky(matrices: Tensor, upper: bool) -> Result:
        factor, info = call(matrices, upper)
        if spec.name != "cusolver_batched" and info.numel() > 1:
            kernel = "autotune_mend_upper" if upper else "autotune_mend_lower"
            _launch(kernel, matrices.mT if upper else matrices, factor, 0, info)
        return factor, info

    repairs: dict[str, Callable[..., Any]] = {"lu_factor": lu_factor, "cholesky": cholesky}
    return repairs.get(spec.op, call) if spec.library in (CUBLAS, CUSOLVER, MAGMA) else call
