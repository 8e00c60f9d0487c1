"""Whether a timing was disturbed. Fed readings; knows nothing of clocks or devices."""

from __future__ import annotations

from bisect import insort
from dataclasses import dataclass

from autotune.core.measurements import BUSY_GPU, BUSY_HOST, SLOW_REFERENCE, THROTTLED

SLOW_FROM = 1.5  # times the reference's quiet time; one process differs from the next by less
MIN_READINGS = 8
# The reference's kernels take tens of microseconds. Longer waits are turns of another process on the GPU.
TIME_SLICE_US = 500.0
QUEUED_SHARE, MIN_QUEUED_S = 0.2, 0.005


@dataclass(frozen=True)
class Reading:
    """Taken in a worker, between two jobs."""

    reference_us: float
    wait_us: float = 0.0  # the part of it after the call had returned
    shared: bool = False  # NVML saw another process run kernels
    throttled: bool = False
    at_s: float = 0.0
    queued_s: float = 0.0  # for how long the worker has been ready to run and had no core, in all


class Watch:
    """Of one card."""

    def __init__(self) -> None:
        self._references: list[float] = []

    def disturbance(self, before: Reading, after: Reading) -> str | None:
        """Of the job between two readings."""
        insort(self._references, after.reference_us)
        both = before, after
        if any(r.shared or r.wait_us > max(TIME_SLICE_US, 0.75 * r.reference_us) for r in both):
            return BUSY_GPU
        if before.throttled or after.throttled:
            return THROTTLED
        if after.queued_s - before.queued_s > max(QUEUED_SHARE * (after.at_s - before.at_s), MIN_QUEUED_S):
            return BUSY_HOST
        quiet = self._references[len(self._references) // 4]
        slow = max(before.reference_us, after.reference_us) > SLOW_FROM * quiet
        return SLOW_REFERENCE if slow and len(self._references) >= MIN_READINGS else None
