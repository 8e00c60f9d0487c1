"""Worker side: one small shape that is timed between all jobs, with the state of the card and the host."""

from __future__ import annotations

import contextlib
import time
from functools import partial
from pathlib import Path
from statistics import median

import torch

from autotune.measure.bench import Bench
from autotune.measure.conditions import Reading
from autotune.ops import checking
from autotune.ops.checking import reference
from autotune.ops.lu import REPORTED_IN_2021

_WARM_UPS, _CALLS = 3, 7


def _queued_s() -> float:
    with contextlib.suppress(OSError, IndexError):
        return int(Path("/proc/self/schedstat").read_text().split()[1]) / 1e9
    return 0.0


class ReferenceShape:
    def __init__(self, bench: Bench) -> None:
        self._bench = bench
        self._monitor = None
        if bench.device.type == "cuda":
            from autotune.gpu.monitor import Monitor

            self._monitor = Monitor(str(getattr(torch.cuda.get_device_properties(bench.device), "uuid", "")))
        # This call makes no cuSOLVER handle, so it leaves a history as it is.
        arguments = checking.make_input(REPORTED_IN_2021, bench.device, 0)
        self._call = partial(reference(REPORTED_IN_2021.op).stock, *arguments)

    def _once(self) -> tuple[float, float]:
        start = time.perf_counter()
        self._call()
        returned = time.perf_counter()
        self._bench.timer.wait()
        end = time.perf_counter()
        return (end - start) * 1e6, (end - returned) * 1e6

    def read(self) -> Reading:
        if self._monitor:
            torch.backends.cuda.preferred_linalg_library("default")
        wholes, waits = zip(*[self._once() for _ in range(_WARM_UPS + _CALLS)][_WARM_UPS:], strict=True)
        return Reading(
            round(median(wholes), 1),
            median(waits),
            shared=self._monitor is not None and self._monitor.is_shared(),
            throttled=self._monitor is not None and self._monitor.is_throttled(),
            at_s=time.monotonic(),
            queued_s=_queued_s(),
        )
