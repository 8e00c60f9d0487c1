"""Worker side: one small shape that is timed between all jobs, with the state of the card and the host."""

from __future__ import annotations

import contextlib
import time
from pathlib import Path
from statistics import median

import torch

from autotune import ops
from autotune.core.problem import Problem
from autotune.measure.bench import Bench
from autotune.measure.conditions import Reading

# Stock gives it to cuBLAS, so it makes no cuSOLVER handle and leaves a history as it is.
SHAPE = Problem("inv", "float32", 32, 4)
_WARM_UPS, _CALLS = 3, 7


def _queued_s() -> float:
    with contextlib.suppress(OSError, IndexError):
        return int(Path("/proc/self/schedstat").read_text().split()[1]) / 1e9
    return 0.0


class Reference:
    def __init__(self, bench: Bench) -> None:
        self._bench = bench
        self._monitor = None
        if bench.device.type == "cuda":
            from autotune.gpu.monitor import Monitor

            self._monitor = Monitor(str(getattr(torch.cuda.get_device_properties(bench.device), "uuid", "")))
        self._matrices = ops.module(SHAPE.op).make_input(SHAPE, bench.device, 0)

    def _once(self) -> tuple[float, float]:
        start = time.perf_counter()
        torch.linalg.inv_ex(self._matrices)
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
