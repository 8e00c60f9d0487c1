"""The package's own kernels: the whole op in one launch (docs/kernels.md)."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch
from torch import Tensor

from autotune.core.problem import Problem
from autotune.errors import PastLimitError
from autotune.gpu import tensors
from autotune.gpu.driver import setting_up
from autotune.gpu.nvrtc import Module, cached_cubin
from autotune.gpu.tensors import empty, readable
from autotune.kernels import builds
from autotune.routes import Result, Route, Setup, nonfinite
from autotune.routes.pytorch import stocks_lu


class Kernel:
    """One build, loaded on the current device."""

    def __init__(self, build: builds.Build) -> None:
        self._module = Module(build.source, build.macros)
        with setting_up(torch.cuda.current_device()):  # the driver loads each part when it is first named
            self._threads, self._matrices, self._shared = self._module.integers(builds.BLOCK_SHAPE)
            self._fits = self._module.allow_shared_memory(builds.KERNEL, self._shared)

    def call_for(self, op: str, shape: torch.Size, dtype: torch.dtype) -> Callable[..., Any]:
        """All that can be is worked out here, since the host is most of a small call."""
        if not self._fits:
            raise PastLimitError(
                f"it needs {self._shared >> 10} KiB of shared memory, and this card has less"
            )
        n, batch, pack = shape[-1], shape[:-2].numel(), builds.CALL.pack
        launch = self._module.launcher(
            builds.KERNEL, -(-batch // self._matrices), self._threads, self._shared
        )
        (sizes, steps, _), for_info = tensors.column_major(shape, dtype), tensors.info_for(shape)
        lu = stocks_lu(op, shape, dtype) if op == "inv" else None
        as_cusolver = lu.as_cusolver if lu else batch == 1

        def with_info(matrices: Tensor, upper: bool = False) -> Result:
            source, strides = readable(matrices)
            result, info = empty(sizes, steps, dtype), empty(*for_info)
            launch(
                pack(
                    source.data_ptr(),
                    result.data_ptr(),
                    info.data_ptr(),
                    *strides,
                    batch,
                    n,
                    upper,
                    as_cusolver,
                )
            )
            return result, info

        def alone(factor: Tensor, upper: bool = False) -> Tensor:
            source, strides = readable(factor)
            result: Tensor = empty(sizes, steps, dtype)
            launch(pack(source.data_ptr(), result.data_ptr(), 0, *strides, batch, n, upper, as_cusolver))
            return result

        if lu and lu.of_transpose:
            return nonfinite.as_by_transpose(with_info, lu)
        return alone if op == "cholesky_inverse" else with_info


@functools.cache
def _kernel(device: int, build: builds.Build) -> Kernel:
    return Kernel(build)


def _route(name: str, setup: Setup) -> Route:
    @functools.lru_cache(maxsize=1024)
    def call_for(shape: torch.Size, dtype: torch.dtype, device: int) -> Callable[..., Any]:
        build = builds.for_problem(name, setup.op, tensors.name_of(dtype), shape[-1])
        return _kernel(device, build).call_for(setup.op, shape, dtype)

    def specialised(matrices: Tensor) -> Callable[..., Any]:
        return call_for(matrices.shape, matrices.dtype, matrices.get_device())

    def compile_ahead(problems: Sequence[Problem]) -> None:
        import joblib  # it counts the cores that a container may use

        needed = {builds.for_problem(name, setup.op, problem.dtype, problem.n) for problem in problems}
        capability = torch.cuda.get_device_capability()
        with ThreadPoolExecutor(joblib.cpu_count()) as pool:
            list(pool.map(lambda build: cached_cubin(build.source, capability, build.macros), needed))

    def call(matrices: Tensor, upper: bool = False) -> Any:
        return specialised(matrices)(matrices, upper)

    return Route(call, specialised=specialised, compile_ahead=compile_ahead)


thread, warp, block = (functools.partial(_route, f"fused_{team}") for team in ("thread", "warp", "block"))
