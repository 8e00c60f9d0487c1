"""Stock's `info` and NaN, from a route that factors with another library (docs/routes.md).

Stock gives a single matrix to cuSOLVER, and a batch to routines that treat NaN and infinity otherwise.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from autotune.catalog import RouteSpec
from autotune.routes import Factored, Result, buffers, staging

_THREADS = 512
_MAGMA_ODD_ABOVE = 512  # there its LU changes kernels, and even the info of a zero matrix is its own
_STOCK_HAS_MAGMA_LU = torch.cuda.has_magma and torch.__version__ < "2.15"


def _mend_lu(
    matrices: Tensor,
    batch: int,
    loops: bool,
    on_device: Callable[[], None],
    stock: Any,
    out: tuple[Tensor, ...],
) -> None:
    n = matrices.shape[-1]
    if loops == (batch == 1 or (n >= _MAGMA_ODD_ABOVE and not _STOCK_HAS_MAGMA_LU)):
        return
    if not loops or n <= _MAGMA_ODD_ABOVE or torch.cuda.is_current_stream_capturing():
        on_device()
    elif out[-1].any() | ~matrices.sum().isfinite():  # stock waits for the device here too
        stock(matrices, out=out)


def inverse(s: staging.Staged, *, loops: bool) -> Result:
    result = s.result()
    if loops or s.batch == 1:
        launch = functools.partial(s.module.launch, "autotune_mend_lu", s.batch, _THREADS, s.argument)
        _mend_lu(s.matrices, s.batch, loops, launch, torch.linalg.inv_ex, result)
    return result


def _launch(kernel: str, matrices: Tensor, factor: Tensor, pivots: int, info: Tensor) -> None:
    source, strides = staging.readable(matrices)
    n, batch = matrices.shape[-1], info.numel()
    argument = staging.ARGUMENT.pack(
        source.data_ptr(), *strides, n, batch, factor.data_ptr(), 0, pivots, 0, info.data_ptr(), 0
    )
    staging.module(factor.get_device(), buffers.LETTERS[factor.dtype]).launch(
        kernel, batch, _THREADS, argument
    )


def mended(spec: RouteSpec, call: Callable[..., Any]) -> Callable[..., Any]:
    """The LU and Cholesky routes are timed as a patch would run them, and mended only for a program."""

    def lu_factor(matrices: Tensor) -> Factored:
        lu, pivots, info = result = call(matrices)
        if spec.loops or info.numel() == 1:
            launch = functools.partial(_launch, "autotune_mend_lu", matrices, lu, pivots.data_ptr(), info)
            _mend_lu(matrices, info.numel(), spec.loops, launch, torch.linalg.lu_factor_ex, result)
        return lu, pivots, info

    def cholesky(matrices: Tensor, upper: bool) -> Result:
        factor, info = call(matrices, upper)
        if spec.loops and info.numel() > 1:
            kernel = "autotune_mend_upper" if upper else "autotune_mend_lower"
            _launch(kernel, matrices.mT if upper else matrices, factor, 0, info)
        return factor, info

    repairs: dict[str, Callable[..., Any]] = {"lu_factor": lu_factor, "cholesky": cholesky}
    return repairs.get(spec.op, call)
