"""Stock's `info` and NaN, from a route that factors a batch one matrix at a time (docs/guarantees.md)."""

from __future__ import annotations

from collections.abc import Callable

from torch import Tensor

from autotune.gpu import tensors
from autotune.ops.cholesky import KERNELS
from autotune.ops.cholesky.stock import CUSOLVER_BATCHED
from autotune.ops.route_spec import RouteSpec
from autotune.ops.running import builds, jobs
from autotune.ops.running.routes import Result

_SOURCE, _THREADS = KERNELS / "nonfinite.cu", 512


def repaired_cholesky(spec: RouteSpec, call: Callable[..., Result]) -> Callable[..., Result]:
    def repaired(matrices: Tensor, upper: bool) -> Result:
        factor, info = call(matrices, upper)
        if (batch := info.numel()) > 1:
            source, strides = tensors.readable(matrices.mT if upper else matrices)
            argument = jobs.argument(source, strides, batch, factor.data_ptr(), info.data_ptr())
            job = jobs.compiled(
                _SOURCE, "mend_upper" if upper else "mend_lower", factor.get_device(), factor.dtype
            )
            job.launch(builds.STAGING_KERNEL, batch, _THREADS, argument)
        return factor, info

    return call if spec.name == CUSOLVER_BATCHED else repaired
