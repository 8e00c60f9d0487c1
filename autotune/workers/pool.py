"""Starting workers before they are needed."""

from __future__ import annotations

import threading
import time

from autotune.workers.processes import Worker, WorkerLostError

MAX_AT_ONCE = 6  # each holds half a gigabyte once it has imported torch
AFTER_A_LOSS = 3  # one lost worker makes the next loss likely


class WorkerPool:
    """Starts workers several at a time, since nearly all of a start is `import torch`.

    A worker that waits here has not touched CUDA. All of a batch are ready before one is handed out,
    so that no import runs beside a timing.
    """

    def __init__(self, expected: int, neighbours: int = 1, stop: threading.Event | None = None) -> None:
        """`neighbours` is how many pools share this host."""
        import joblib  # it counts the cores that a container may use

        self._expected = expected
        self._most = max(1, min(MAX_AT_ONCE, joblib.cpu_count() // neighbours))
        self._stop = stop
        self._waiting: list[Worker] = []

    def start(self) -> None:
        if not self._waiting:
            count = min(self._expected if self._expected > 0 else AFTER_A_LOSS, self._most)
            self._expected -= count
            self._waiting = [Worker(stop=self._stop) for _ in range(count)]

    def take(self, timeout: float) -> Worker:
        self.start()
        deadline = time.monotonic() + timeout
        try:
            for worker in self._waiting:
                worker.wait_until_ready(deadline - time.monotonic())
        except WorkerLostError:
            self.close()
            raise
        return self._waiting.pop()

    def close(self) -> None:
        while self._waiting:
            self._waiting.pop().end()
