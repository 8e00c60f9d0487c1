"""The state as a program last saw it, and the cure (docs/handle-effect.md)."""

from __future__ import annotations

import contextlib
import functools
import math
import threading
import time
from collections.abc import Iterator

import torch

from autotune.core.names import ANY, FAST
from autotune.gpu.state import AllocatorState
from autotune.interruptions import ignoring, raise_if_from_signal_handler

KEPT_S = 60.0  # how long a reading is trusted

_lock = threading.Lock()
_readings: dict[int, tuple[str, float]] = {}  # by device: the state, and when


@functools.cache
def _allocator(index: int) -> AllocatorState:
    from autotune.gpu import driver

    return AllocatorState(driver.allocate, driver.free)


@contextlib.contextmanager
def _unless_capturing(index: int) -> Iterator[AllocatorState | None]:
    from autotune.gpu import driver

    with _lock, torch.cuda.device(index):
        driver.bind(index)
        yield None if torch.cuda.is_current_stream_capturing() else _allocator(index)


def recent(index: int) -> str:
    """Probes only if the last reading is old, since that waits for the device."""
    state, when = _readings.get(index, (ANY, -math.inf))
    if time.monotonic() - when < KEPT_S:
        return state
    with ignoring(RuntimeError, ImportError), _unless_capturing(index) as allocator:
        if allocator is None:
            return state
        state = allocator.probe()[0]
    _readings[index] = state, time.monotonic()  # also after a failure, such as no memory to probe with
    return state


def cure(index: int) -> str | None:
    """Why it failed, or None."""
    with _unless_capturing(index) as allocator:
        if allocator is None:
            return "a CUDA graph is being captured. Call it before the capture"
        _readings.pop(index, None)
        try:
            if not allocator.pin(FAST):
                return "the probe still reads slow. `autotune doctor` shows what that costs"
        except RuntimeError as error:
            raise_if_from_signal_handler(error)
            return f"{error}. It needs a few megabytes of free device memory"
        _readings[index] = FAST, time.monotonic()
    return None
