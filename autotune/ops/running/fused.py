"""The package's own kernels: the whole op in one launch (docs/kernels.md)."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from autotune.core.axes import Value
from autotune.errors import PastLimitError
from autotune.gpu import nvrtc, tensors
from autotune.gpu.build import Build
from autotune.gpu.driver import setting_up
from autotune.gpu.tensors import empty, readable
from autotune.ops.route_spec import RouteSpec
from autotune.ops.running import builds
from autotune.ops.running.routes import Result, Route


class Kernel:
    """One build, loaded on the current device."""

    def __init__(self, build: Build) -> None:
        self._module = nvrtc.Module(build)
        with setting_up(torch.cuda.current_device()):  # the driver loads each part when it is first named
            self._threads, self._matrices, self._shared = self._module.integers(builds.BLOCK_SHAPE)
            self._fits = self._module.allow_shared_memory(builds.KERNEL, self._shared)

    def call_for(
        self, shape: torch.Size, dtype: torch.dtype, *, has_info: bool, as_cusolver: bool, upper: bool = False
    ) -> Callable[[Tensor], Any]:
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

        def with_info(matrices: Tensor) -> Result:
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

        def alone(matrices: Tensor) -> Tensor:
            source, strides = readable(matrices)
            result: Tensor = empty(sizes, steps, dtype)
            launch(pack(source.data_ptr(), result.data_ptr(), 0, *strides, batch, n, upper, as_cusolver))
            return result

        return with_info if has_info else alone


@functools.cache
def _kernel(device: int, build: Build) -> Kernel:
    return Kernel(build)


def fused_route(spec: RouteSpec, prepare: Callable[..., Callable[[Tensor], Any]]) -> Route:
    """`prepare` takes the kernel, the input's shape and dtype, and the op's options. It gives the call."""

    @functools.lru_cache(maxsize=1024)
    def call_for(
        shape: torch.Size, dtype: torch.dtype, device: int, *options: Value
    ) -> Callable[[Tensor], Any]:
        build = builds.for_problem(spec.name, spec.op, tensors.name_of(dtype), shape[-1])
        return prepare(_kernel(device, build), shape, dtype, *options)

    def specialised(matrices: Tensor, *options: Value) -> Callable[[Tensor], Any]:
        return call_for(matrices.shape, matrices.dtype, matrices.get_device(), *options)

    def call(matrices: Tensor, *options: Value) -> Any:
        return call_for(matrices.shape, matrices.dtype, matrices.get_device(), *options)(matrices)

    return Route(call, specialised=specialised)
