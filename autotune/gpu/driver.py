"""The few driver calls that PyTorch does not offer."""

from __future__ import annotations

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from cuda.bindings import driver

from autotune.errors import CapturingError
from autotune.gpu.state import QUEUE_BYTES


def checked(result: tuple[Any, ...]) -> Any:
    """Unpack the (status, values...) that NVIDIA's bindings return, raising on a bad status."""
    if result[0]:
        raise RuntimeError(f"CUDA call failed: {result[0]!r}")
    return result[1] if len(result) == 2 else result[1:] or None


def allocate(size: int) -> int:
    """`cudaMalloc`, past PyTorch's cache."""
    return int(checked(driver.cuMemAlloc(size)))


def free(address: int) -> None:
    checked(driver.cuMemFree(address))


def wait() -> None:
    """For the whole device, at the cost of C++: `torch.cuda.synchronize` takes several times as long."""
    checked(driver.cuCtxSynchronize())


def read_flag(address: int, stream: int) -> bool:
    """A bool on the device, once the stream has got to it."""
    flag = ctypes.c_bool()
    checked(driver.cuMemcpyDtoHAsync(ctypes.addressof(flag), address, 1, stream))
    checked(driver.cuStreamSynchronize(stream))
    return flag.value


def bind(device: int) -> None:
    """A new thread has no context until the runtime needs one, and the driver does not wait for that."""
    if not int(checked(driver.cuCtxGetCurrent())):
        context = checked(driver.cuDevicePrimaryCtxRetain(checked(driver.cuDeviceGet(device))))
        checked(driver.cuCtxSetCurrent(context))


@contextmanager
def setting_up(device: int) -> Iterator[None]:
    """Around whatever allocates for good. It holds MAGMA's room meanwhile, so a fast process stays fast."""
    if torch.cuda.is_current_stream_capturing():
        raise CapturingError
    bind(device)
    room = allocate(QUEUE_BYTES)
    try:
        yield
    finally:
        free(room)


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
