"""What NVML says of one card's load. Where it cannot tell, the answer is no."""

from __future__ import annotations

import contextlib
import os
import time

import pynvml

# The hardware's slowdowns and the driver's thermal one. A power cap is how a card runs under any heavy load.
_THROTTLED = 0x08 | 0x20 | 0x40 | 0x80
_LOOK_BACK_S = 2.0


class Monitor:
    def __init__(self, uuid: str) -> None:
        """By UUID, since NVML numbers the cards otherwise than CUDA does."""
        self._card = None
        with contextlib.suppress(pynvml.NVMLError):
            pynvml.nvmlInit()
            self._card = pynvml.nvmlDeviceGetHandleByUUID(f"GPU-{uuid}")

    def is_throttled(self) -> bool:
        with contextlib.suppress(pynvml.NVMLError):
            if self._card is not None:
                return bool(pynvml.nvmlDeviceGetCurrentClocksEventReasons(self._card) & _THROTTLED)
        return False

    def is_shared(self) -> bool:
        """Whether another process runs kernels. One that only holds memory disturbs nothing."""
        with contextlib.suppress(pynvml.NVMLError):
            present = (
                pynvml.nvmlDeviceGetComputeRunningProcesses(self._card) if self._card is not None else []
            )
            if len(present) > 1:
                pids = {process.pid for process in present}
                samples = pynvml.nvmlDeviceGetProcessUtilization(
                    self._card, int((time.time() - _LOOK_BACK_S) * 1e6)
                )
                active = {sample.pid for sample in samples if sample.smUtil} & pids
                # In a container NVML may give the host's numbers, among which ours cannot be told.
                return bool(active - {os.getpid()}) if os.getpid() in pids else len(active) > 1
        return False
