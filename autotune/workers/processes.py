"""Parent side: starting workers, asking them things, and ending them."""

from __future__ import annotations

import contextlib
import fcntl
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
from dataclasses import dataclass
from multiprocessing import Pipe
from typing import Any

from autotune.workers import heartbeat

WORKER_COMMAND = ("-P", "-m", "autotune.measure.worker")
_LOOK_EVERY_S = 0.25
_MAX_OUTPUT = 1 << 20


@dataclass(eq=False)
class WorkerLostError(Exception):
    """A worker crashed, raised, or did not answer in time. It has been ended."""

    reason: str
    route: str | None
    timed_out: bool  # the asker's time ran out, which is no fault of the route
    problem: Any = None
    waited_s: float = 0.0  # for that route
    killed: bool = False  # by some other process

    def __str__(self) -> str:
        return self.reason


def _die_with_writer(pipe: int, group: int) -> None:
    """Have the kernel kill the group when the pipe's other end closes, as it does if we are killed.

    A worker cannot watch for that itself: a hung route may never let its Python run again.
    """
    if sys.platform == "linux":
        fcntl.fcntl(pipe, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(pipe, fcntl.F_SETOWN, -group)
        fcntl.fcntl(pipe, fcntl.F_SETFL, os.O_ASYNC)


class Worker:
    def __init__(self, module: str | None = None, stop: threading.Event | None = None) -> None:
        """`module` ends in `serving.main`; by default a sweep's worker. `stop` cuts any wait short."""
        command = ("-P", "-m", module) if module else WORKER_COMMAND
        self._stop = stop or threading.Event()
        self._connection, theirs = Pipe()
        their_lifeline, self._lifeline = Pipe(duplex=False)
        self._heartbeat = tempfile.TemporaryFile()  # noqa: SIM115 (both are closed by end)
        self._output = tempfile.TemporaryFile("a+b")  # noqa: SIM115
        heartbeat.write(self._heartbeat.fileno(), heartbeat.Step())
        descriptors = theirs.fileno(), self._heartbeat.fileno()
        self._process = subprocess.Popen(
            [sys.executable, *command, *map(str, descriptors)],
            stdin=subprocess.DEVNULL,
            stdout=self._output,
            stderr=self._output,
            pass_fds=(*descriptors, their_lifeline.fileno()),
            env={**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
            start_new_session=True,  # Ctrl-C goes to the parent alone, which ends its workers
        )
        with contextlib.suppress(OSError):  # some sandboxes; an idle worker still sees its socket close
            _die_with_writer(their_lifeline.fileno(), self._process.pid)
        theirs.close()
        their_lifeline.close()
        self.ready = False

    def wait_until_ready(self, timeout: float) -> None:
        if not self.ready:
            self._answer(timeout)
            self.ready = True

    def ask(self, request: str, *arguments: object, timeout: float) -> Any:
        # The last route is not to blame from here on.
        heartbeat.write(self._heartbeat.fileno(), heartbeat.Step())
        try:
            self._connection.send((request, arguments))
        except OSError:
            raise self._lost(self._last_words()) from None
        return self._answer(timeout)

    def _wait(self, timeout: float) -> None:
        deadline = time.monotonic() + timeout
        while True:
            if os.fstat(self._output.fileno()).st_size > _MAX_OUTPUT:
                self._output.truncate(0)
            if self._connection.poll(min(max(deadline - time.monotonic(), 0), _LOOK_EVERY_S)):
                return
            if self._process.poll() is not None:  # a child of a route's may hold the socket open
                raise EOFError
            began, step = heartbeat.read(self._heartbeat.fileno())
            if time.monotonic() > began + step.patience_s:
                raise self._lost(f"it hung, or took over the {step.patience_s:.0f} s that this budget allows")
            if time.monotonic() >= deadline or self._stop.is_set():
                raise self._lost(f"no answer within {timeout:.0f} s", timed_out=True)

    def _answer(self, timeout: float) -> Any:
        try:
            self._wait(timeout)
            kind, value = self._connection.recv()
        except (EOFError, OSError):
            raise self._lost(self._last_words()) from None
        if kind == "broken":
            raise self._lost(value)
        if kind == "refused":
            raise value
        return value

    def _last_words(self) -> str:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(2)
        code = self._kill()
        size = os.fstat(self._output.fileno()).st_size
        lines = os.pread(self._output.fileno(), 300, max(0, size - 300)).decode(errors="replace").splitlines()
        name = f" ({signal.strsignal(-code)})" if code < 0 else ""
        return f"the worker ended with status {code}{name}" + (f": {lines[-1]}" if lines else "")

    def _lost(self, reason: str, *, timed_out: bool = False) -> WorkerLostError:
        killed = self._process.returncode in (-signal.SIGKILL, -signal.SIGTERM)
        self._kill()
        began, step = heartbeat.read(self._heartbeat.fileno())
        self.end()
        return WorkerLostError(reason, step.route, timed_out, step.problem, time.monotonic() - began, killed)

    def _kill(self) -> int:
        if self._process.returncode is None:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, signal.SIGKILL)  # with whatever a route has started
        return self._process.wait()

    def end(self) -> None:
        self._kill()
        for resource in (self._connection, self._lifeline, self._heartbeat, self._output):
            resource.close()
