"""A GPU as the executor of plans needs it."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Callable
from typing import Any

import torch
from cuda.bindings import driver as cuda
from torch import Tensor

from autotune.errors import PastLimitError
from autotune.gpu import driver, nvrtc, tensors
from autotune.gpu.driver import checked, current_stream, setting_up
from autotune.gpu.per_thread import per_thread
from autotune.gpu.torch_libraries import torch_library
from autotune.kernels.kernel import Build
from autotune.kernels.plan import Card, Product

_flag_of_thread = per_thread(driver.new_flag_on_host)
_NO_ROOM_FOR_ALL_BLOCKS = (
    cuda.CUresult.CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE,
    cuda.CUresult.CUDA_ERROR_NOT_SUPPORTED,
)


@functools.cache
def _entry_points() -> Any:
    libcuda = ctypes.CDLL("libcuda.so.1")
    functions = (
        libcuda.cuLaunchKernel,
        libcuda.cuMemsetD32Async,
        torch_library("cuda").aoti_torch_get_current_cuda_stream,
        libcuda.cuStreamIsCapturing,
        libcuda.cuStreamSynchronize,
    )
    return tuple(ctypes.cast(each, ctypes.c_void_p).value for each in functions)


class Gpu:
    empty: Callable[..., Tensor] = staticmethod(tensors.empty)

    def __init__(self, index: int) -> None:
        self._index = index
        self.functions: dict[Build, Any] = {}  # the kernels that are loaded
        self._flags: list[ctypes.c_int] = []  # for captured graphs, where nobody reads it, and the shared one

    def card(self) -> Card:
        return Card(driver.shared_memory_limit(), driver.multiprocessors(), driver.has_fast_float64())

    def _function(self, build: Build) -> Any:
        if build not in self.functions:
            with setting_up(self._index):
                self._flags = self._flags or [driver.new_flag_on_host() for _ in range(2)]
                module = checked(
                    cuda.cuModuleLoadData(nvrtc.cached_image(build, nvrtc.current_architecture()))
                )
                function = checked(cuda.cuModuleGetFunction(module, build.kernel.symbol.encode()))
                most_shared = cuda.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
                checked(cuda.cuFuncSetAttribute(function, most_shared, driver.shared_memory_limit()))
            self.functions[build] = function
        return self.functions[build]

    def launcher(self, build: Build, is_cooperative: bool = False) -> Callable[[int, int, int, bytes], None]:
        """It launches on whichever stream is then current."""
        function, index, start = self._function(build), self._index, cuda.cuLaunchKernel
        stream_of = torch._C._cuda_getCurrentRawStream  # `current_stream`, less a call

        def launch(grid: int, block: int, shared_bytes: int, argument: bytes) -> None:
            arguments = ctypes.c_char_p(argument)
            result = start(
                function,
                grid,
                1,
                1,
                block,
                1,
                1,
                shared_bytes,
                stream_of(index),
                ctypes.addressof(arguments),
                0,
            )
            if result[0]:
                checked(result)

        def launch_together(grid: int, block: int, shared_bytes: int, argument: bytes) -> None:
            arguments, geometry = ctypes.c_char_p(argument), (grid, 1, 1, block, 1, 1, shared_bytes)
            result = cuda.cuLaunchCooperativeKernel(
                function, *geometry, stream_of(index), ctypes.addressof(arguments)
            )
            if result[0] in _NO_ROOM_FOR_ALL_BLOCKS:
                raise PastLimitError("this card cannot run all its blocks at once")
            checked(result)

        return launch_together if is_cooperative else launch

    def multiplier(self, product: Product) -> Callable[[int, int, int, int], None]:
        from autotune.gpu import products  # only these plans need NVIDIA's bindings for cuBLAS

        return products.multiplier(product)

    def address_of(self, build: Build) -> int:
        return int(self._function(build))

    def entry_points(self) -> tuple[int, ...]:
        return tuple(_entry_points())

    def shared_flag(self) -> ctypes.c_int:
        return self._flags[1]

    def clear(self, tensor: Tensor) -> None:
        checked(cuda.cuMemsetD32Async(tensor.data_ptr(), 0, tensor.numel(), current_stream(self._index)))

    def flag(self) -> ctypes.c_int:
        return self._flags[0] if torch._C._cuda_isCurrentStreamCapturing() else _flag_of_thread(self._index)

    def was_set(self, flag: ctypes.c_int) -> bool:
        if flag is self._flags[0]:
            return False
        driver.wait_for_stream(current_stream(self._index))
        is_set, flag.value = bool(flag.value), 0
        return is_set


numbered = functools.cache(Gpu)
