"""The current GPU, as the kernels whose launch is worked out for each problem need it."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from autotune.gpu import driver, nvrtc, tensors
from autotune.gpu.build import Build
from autotune.gpu.driver import setting_up
from autotune.gpu.per_thread import per_thread
from autotune.ops.running import builds
from autotune.ops.running.launches import Card


@functools.cache
def _module(device: int, build: Build) -> nvrtc.Module:
    module = nvrtc.Module(build)
    with setting_up(device):  # the driver loads a kernel when it is first named
        module.allow_shared_memory(builds.KERNEL, nvrtc.shared_memory_limit())
    return module


@functools.cache
def _block_shape(device: int, build: Build) -> list[int]:
    with setting_up(device):
        return _module(device, build).integers(builds.BLOCK_SHAPE)


_flag_of_thread = per_thread(driver.new_flag_on_host)


class CurrentGpu:
    empty: Callable[..., Tensor] = staticmethod(tensors.empty)

    def clear(self, address: int, count: int) -> None:
        driver.clear(address, count, nvrtc.current_stream(torch._C._cuda_getDevice()))

    def is_set(self, flag: int) -> bool:
        stream = nvrtc.current_stream(torch._C._cuda_getDevice())
        return not torch.cuda.is_current_stream_capturing() and driver.read_flag(flag, stream)

    def flag_on_host(self) -> ctypes.c_int | None:
        """For one call of this thread. There is none in a capture, which cannot wait for it."""
        return (
            None if torch._C._cuda_isCurrentStreamCapturing() else _flag_of_thread(torch._C._cuda_getDevice())
        )

    def wait(self) -> None:
        driver.wait_for_stream(nvrtc.current_stream(torch._C._cuda_getDevice()))

    def card(self) -> Card:
        return Card(nvrtc.shared_memory_limit(), nvrtc.multiprocessors())

    def block_shape(self, build: Build) -> Sequence[int]:
        return _block_shape(torch.cuda.current_device(), build)

    def launcher(self, build: Build, blocks: int, threads: int, shared_bytes: int) -> Callable[[bytes], None]:
        return _module(torch.cuda.current_device(), build).launcher(
            builds.KERNEL, blocks, threads, shared_bytes
        )
