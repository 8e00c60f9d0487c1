"""Stock's `info` and NaN, from a route that factors with another library (docs/guarantees.md).

cuSOLVER treats NaN and infinity otherwise than the batched routines. `stock.py` knows which stock runs.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from autotune.core.names import CUSOLVER, MAGMA
from autotune.gpu import driver, tensors
from autotune.gpu.nvrtc import Module, current_stream
from autotune.ops.lu.routes import staging
from autotune.ops.lu.routes.like_stock import stocks_lu
from autotune.ops.lu.stock import FACTORING, Lu
from autotune.ops.route_spec import RouteSpec
from autotune.ops.running import builds, jobs
from autotune.ops.running.routes import Factored, Result

_THREADS = 512
_SLOW_ON_DEVICE_ABOVE = 256  # in n. One block then takes longer over a matrix than stock over a batch


def _repair_for(matrices: Tensor) -> tuple[Module, int]:
    """The build, and how many threads it gives each matrix."""
    n = matrices.shape[-1]
    team, size = ("thread", 1) if n <= 4 else ("warp", 32) if n <= 32 else ("block", _THREADS)
    return staging.module(f"mend_lu_by_{team}", matrices.get_device(), matrices.dtype), size


def _factor_again(matrices: Tensor, batch: int, argument: bytes) -> None:
    """On the device, and only the matrices that need it."""
    module, team_size = _repair_for(matrices)
    module.launch(builds.STAGING_KERNEL, -(-batch * team_size // _THREADS), _THREADS, argument)


def _is_suspect(matrices: Tensor, out: tuple[Tensor, ...]) -> bool:
    """It waits as stock's MAGMA does here: in the driver, where `set_sync_debug_mode` does not see it."""
    verdict = out[-1].any() | ~(matrices.sum() + out[0].sum()).isfinite()
    return driver.read_flag(verdict.data_ptr(), current_stream(matrices.get_device()))


def _mend_lu(
    stock: Callable[..., Any],
    library: str,
    lu: Lu,
    matrices: Tensor,
    out: tuple[Tensor, ...],
    on_device: Callable[[], None],
) -> None:
    of_transpose = lu.of_transpose and matrices.is_contiguous()
    if lu.libraries == {library} and not of_transpose:
        return
    differs = of_transpose or lu.as_cusolver != (library == CUSOLVER)
    stock_is_quicker = differs and lu.libraries == {MAGMA} and matrices.shape[-1] > _SLOW_ON_DEVICE_ABOVE
    if (lu.is_irregular or stock_is_quicker) and not torch.cuda.is_current_stream_capturing():
        _repair_for(matrices)  # a later call may be captured, and can then neither wait nor compile
        if _is_suspect(matrices, out):
            stock(matrices, out=out)
    elif differs:
        on_device()


def inverse(s: staging.Staged, library: str) -> Result:
    result = s.result()
    on_device = functools.partial(_factor_again, s.matrices, s.batch, s.argument)
    _mend_lu(torch.linalg.inv_ex, library, s.stocks_lu, s.matrices, result, on_device)
    return result


def inverse_of_transpose(s: staging.Staged) -> Result:
    """For matinv, whose staging has seen to NaN."""
    if s.of_transpose:
        _factor_again(s.matrices, s.batch, s.argument)
    return s.result()


def as_by_transpose(invert: Callable[..., Result], lu: Lu) -> Callable[..., Result]:
    """For the one-launch kernels, which see to NaN themselves, where stock factors the transpose."""

    def call(matrices: Tensor) -> Result:
        inverse, info = invert(matrices)
        if matrices.is_contiguous():
            source, strides = tensors.readable(matrices)
            factor = tensors.empty((inverse.numel(),), (1,), inverse.dtype)
            pivots = tensors.empty((inverse.numel() // inverse.shape[-1],), (1,), torch.int32)
            argument = jobs.argument(
                source, strides, info.numel(), factor.data_ptr(), info.data_ptr(), inverse.data_ptr(),
                pivots.data_ptr(), as_cusolver=lu.as_cusolver, of_transpose=True,
            )  # fmt: skip
            _factor_again(matrices, info.numel(), argument)
        return inverse, info

    return call


def repaired_lu_factor(spec: RouteSpec, call: Callable[..., Factored]) -> Callable[..., Factored]:
    def repaired(matrices: Tensor) -> Factored:
        factor, pivots, info = result = call(matrices)
        lu = stocks_lu(FACTORING, matrices.shape, matrices.dtype)

        def on_device() -> None:
            source, strides = tensors.readable(matrices)
            argument = jobs.argument(
                source, strides, info.numel(), factor.data_ptr(), info.data_ptr(), pivots=pivots.data_ptr(),
                as_cusolver=lu.as_cusolver,
            )  # fmt: skip
            _factor_again(matrices, info.numel(), argument)

        _mend_lu(torch.linalg.lu_factor_ex, spec.library, lu, matrices, result, on_device)
        return factor, pivots, info

    return repaired
