"""The few driver calls that PyTorch does not offer."""

from __future__ import annotations

import ctypes
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from cuda.bindings import driver

from autotune.errors import CAPTURING, LeftToStockError
from autotune.gpu.state import QUEUE_BYTES


def checked(result: tuple[Any, ...]) -> Any:
    """Unpack the (status, values...) that NVIDIA's bindings return, raising on a bad status."""
    if result[0]:
        raise RuntimeError(f"CUDA call failed: {result[0]!r}")
    return result[1] if len(result) == 2 else result[1:] or None


def allocate(size: int) -> int:
    """`cudaMalloc`, past PyTorch's cache."""
    return int(checked(driver.cuMemAlloc(size)))


def new_flag_on_host() -> ctypes.c_int:
    """Kernels write to it directly, so it costs no copy to clear or to read. It is never freed."""
    options = driver.CU_MEMHOSTALLOC_PORTABLE | driver.CU_MEMHOSTALLOC_DEVICEMAP
    flag = ctypes.c_int.from_address(
        int(checked(driver.cuMemHostAlloc(ctypes.sizeof(ctypes.c_int), options)))
    )
    flag.value = 0
    return flag


def free(address: int) -> None:
    checked(driver.cuMemFree(address))


def _of_current_device(attribute: Any) -> int:
    return int(checked(driver.cuDeviceGetAttribute(attribute, checked(driver.cuCtxGetDevice()))))


def shared_memory_limit() -> int:
    """In bytes, for one block on the current device."""
    return _of_current_device(driver.CUdevice_attribute.CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)


def multiprocessors() -> int:
    return _of_current_device(driver.CUdevice_attribute.CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)


def has_fast_float64() -> bool:
    """A card for computing has half or all of its float32 speed there, and any other a 32nd or less."""
    ratio = driver.CUdevice_attribute.CU_DEVICE_ATTRIBUTE_SINGLE_TO_DOUBLE_PRECISION_PERF_RATIO
    return _of_current_device(ratio) <= 4


def current_stream(device: int) -> int:
    # The public call builds a Stream object first, which is a tenth of a small inverse.
    return torch._C._cuda_getCurrentRawStream(device)


def wait() -> None:
    """For the whole device, at the cost of C++: `torch.cuda.synchronize` takes several times as long."""
    checked(driver.cuCtxSynchronize())


def wait_for_stream(stream: int) -> None:
    """PyTorch's sync debug mode does not see this wait."""
    checked(driver.cuStreamSynchronize(stream))


def version() -> int:
    """The newest CUDA that the driver runs, as in 13000."""
    return int(checked(driver.cuDriverGetVersion()))


@contextmanager
def beside_captures() -> Iterator[None]:
    """Lets this thread allocate and wait while another captures a graph, which would otherwise be spoilt."""
    exchange = ctypes.CDLL("libcuda.so.1").cuThreadExchangeStreamCaptureMode  # the bindings' takes no mode
    mode = ctypes.c_int(int(driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED))
    exchange(ctypes.byref(mode))
    try:
        yield
    finally:
        exchange(ctypes.byref(mode))


def bind(device: int) -> None:
    """A new thread has no context until the runtime needs one, and the driver does not wait for that."""
    if not int(checked(driver.cuCtxGetCurrent())):
        context = checked(driver.cuDevicePrimaryCtxRetain(checked(driver.cuDeviceGet(device))))
        checked(driver.cuCtxSetCurrent(context))


class _SetupClock(threading.local):
    seconds = 0.0  # that this thread has spent in `setting_up`


setup_clock = _SetupClock()


@contextmanager
def setting_up(device: int) -> Iterator[None]:
    """Around whatever allocates for good. It holds MAGMA's room meanwhile, so a fast process stays fast."""
    if torch.cuda.is_current_stream_capturing():
        raise LeftToStockError(CAPTURING)
    bind(device)
    before, started = setup_clock.seconds, time.perf_counter()
    with beside_captures():
        room = allocate(QUEUE_BYTES)
        try:
            yield
        finally:
            free(room)
            setup_clock.seconds = before + time.perf_counter() - started


class Stream:
    """Not one of torch's, whose pool hands the same streams to the program."""

    def __init__(self) -> None:
        self._stream = checked(driver.cuStreamCreate(driver.CUstream_flags.CU_STREAM_NON_BLOCKING))
        self._event = checked(driver.cuEventCreate(driver.CUevent_flags.CU_EVENT_DISABLE_TIMING))
        self.address = int(self._stream)

    def destroy(self) -> None:
        checked(driver.cuEventDestroy(self._event))
        checked(driver.cuStreamDestroy(self._stream))

    def follow(self, other: int) -> None:
        checked(driver.cuEventRecord(self._event, other))
        checked(driver.cuStreamWaitEvent(self._stream, self._event, 0))

    def hold_up(self, other: int) -> None:
        checked(driver.cuEventRecord(self._event, self._stream))
        checked(driver.cuStreamWaitEvent(other, self._event, 0))
