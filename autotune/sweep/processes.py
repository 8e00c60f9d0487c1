"""Parent side: starting workers, asking them things, and ending them."""

from __future__ import annotations

import os
import subprocess
import sys
import tempfile
import time
from multiprocessing import Pipe
from typing import Any

WORKER_COMMAND = ("-P", "-m", "autotune.sweep.worker")
MOST_AT_ONCE = 6  # each holds half a gigabyte once it has imported torch


class WorkerLostError(Exception):
    """A worker crashed, raised, or did not answer in time. It has been ended."""

    def __init__(self, reason: str, route: str | None, *, timed_out: bool) -> None:
        super().__init__(reason)
        self.reason = reason
        self.route = route
        self.timed_out = timed_out


class Worker:
    def __init__(self, module: str | None = None) -> None:
        """`module` ends in `serving.main`. By default it is a sweep's worker."""
        command = ("-P", "-m", module) if module else WORKER_COMMAND
        self._connection, theirs = Pipe()
        self._slate = tempfile.TemporaryFile()  # noqa: SIM115 (both are closed by end)
        self._output = tempfile.TemporaryFile()  # noqa: SIM115
        descriptors = theirs.fileno(), self._slate.fileno()
        self._process = subprocess.Popen(
            [sys.executable, *command, *map(str, descriptors)],
            stdin=subprocess.DEVNULL,
            stdout=self._output,
            stderr=self._output,
            pass_fds=descriptors,
            env={**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
            start_new_session=True,  # Ctrl-C goes to the parent alone, which ends its workers
        )
        theirs.close()
        self.ready = False

    def wait_until_ready(self, timeout: float) -> None:
        if not self.ready:
            self._answer(timeout)
            self.ready = True

    def ask(self, request: str, *arguments: object, timeout: float) -> Any:
        try:
            self._connection.send((request, arguments))
        except OSError:
            raise self._lost(self._last_words()) from None
        return self._answer(timeout)

    def _answer(self, timeout: float) -> Any:
        try:
            if not self._connection.poll(max(timeout, 0)):
                raise self._lost(f"no answer within {timeout:.0f} s", timed_out=True)
            kind, value = self._connection.recv()
        except (EOFError, OSError):
            raise self._lost(self._last_words()) from None
        if kind == "broken":
            raise self._lost(value)
        if kind == "refused":
            raise value
        return value

    def _last_words(self) -> str:
        code = self._process.wait()
        size = os.fstat(self._output.fileno()).st_size
        lines = os.pread(self._output.fileno(), 300, max(0, size - 300)).decode(errors="replace").splitlines()
        return f"the worker ended with status {code}" + (f": {lines[-1]}" if lines else "")

    def _lost(self, reason: str, *, timed_out: bool = False) -> WorkerLostError:
        route = os.pread(self._slate.fileno(), 256, 0).decode().strip() or None
        self.end()
        return WorkerLostError(reason, route, timed_out=timed_out)

    def end(self) -> None:
        self._process.kill()
        self._process.wait()
        for resource in (self._connection, self._slate, self._output):
            resource.close()


class Nursery:
    """Starts workers several at a time, since nearly all of a start is `import torch`.

    A worker that waits here has not touched CUDA. All of a batch are ready before one is handed out,
    so that no import runs beside a timing.
    """

    def __init__(self, expected: int) -> None:
        self._expected = expected
        self._waiting: list[Worker] = []

    def start(self) -> None:
        if not self._waiting:
            count = max(1, min(self._expected, MOST_AT_ONCE, os.cpu_count() or 1))
            self._expected -= count
            self._waiting = [Worker() for _ in range(count)]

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
