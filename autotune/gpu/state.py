"""Reading and forcing the allocator state that MAGMA's speed depends on (docs/handle-effect.md)."""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import dataclass, field

from autotune.core.names import FAST, SLOW

QUEUE_BYTES = 3 * 65534 * 8  # the pointer arrays that a MAGMA queue allocates
BLOCK_BYTES = 2 << 20  # the driver serves smaller requests from blocks of this size
ANCHOR_BYTES = 64 << 10
MIN_SLOW_US = 20.0  # a cheaper allocation is of no account beside any inverse
MAX_ATTEMPTS = 64


@dataclass
class AllocatorState:
    allocate: Callable[[int], int]
    free: Callable[[int], None]
    clock: Callable[[], float] = time.perf_counter
    _slow_from_us: float | None = None
    _blockers: list[int] = field(default_factory=list)

    def probe(self) -> tuple[str, float]:
        """The state, and the microseconds it was read from. Waits for the device."""
        if self._slow_from_us is None:
            # A whole block is mapped anew in either state, so it shows what "slow" costs on this host.
            self._slow_from_us = max(MIN_SLOW_US, self._round_trip_us(BLOCK_BYTES) / 3)
        cost = self._round_trip_us(QUEUE_BYTES)
        return (SLOW if cost >= self._slow_from_us else FAST), cost

    def pin(self, state: str) -> bool:
        """Force `state`; False where this driver cannot be brought there."""
        if state == FAST:
            self._release_blockers()
        anchors: list[int] = []
        for _ in range(MAX_ATTEMPTS):
            if self.probe()[0] == state:
                return True
            if state == SLOW:
                self._blockers.append(self.allocate(QUEUE_BYTES))
            else:
                anchors += self._anchor_a_block()
        self._release_blockers()
        for anchor in anchors:
            self.free(anchor)
        return False

    def _round_trip_us(self, size: int) -> float:
        costs = []
        for _ in range(4):
            start = self.clock()
            self.free(self.allocate(size))
            costs.append(self.clock() - start)
        return min(costs) * 1e6

    def _release_blockers(self) -> None:
        while self._blockers:
            self.free(self._blockers.pop())

    def _anchor_a_block(self) -> list[int]:
        """Leave one small allocation in a block that is otherwise empty, if the driver puts one there."""
        room = self.allocate(QUEUE_BYTES)
        elsewhere = []
        try:
            for _ in range(1024):
                anchor = self.allocate(ANCHOR_BYTES)
                if anchor // BLOCK_BYTES == room // BLOCK_BYTES:
                    return [anchor]
                elsewhere.append(anchor)
            return []
        finally:
            for address in (room, *elsewhere):
                self.free(address)
