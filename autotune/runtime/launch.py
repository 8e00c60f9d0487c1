"""Running an unchanged program, with each of its Python processes joined to a table or a tally."""

from __future__ import annotations

import contextlib
import ctypes
import os
import shutil
import signal
import subprocess
import sys
import sysconfig
import tempfile
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NoReturn

from autotune.errors import UsageError
from autotune.runtime import tally
from autotune.runtime.orders import Orders

_STARTUP = Path(__file__).absolute().with_name("startup")
_FROM_A_TERMINAL = signal.SIGINT, signal.SIGQUIT  # which sends them to the program as well
# All that another process may send to end a program, or to tell it something.
_FORWARDED = (
    *_FROM_A_TERMINAL, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2, signal.SIGALRM,
    signal.SIGVTALRM, signal.SIGPROF, signal.SIGXCPU, signal.SIGABRT,
)  # fmt: skip
_PR_SET_PDEATHSIG = 1


@dataclass(frozen=True)
class CountedRun:
    status: int  # negative for a signal
    wall_s: float
    calls: Counter[tally.Line]
    seconds: Mapping[tally.Line, float]
    why_incomplete: str | None  # if some calls could not be counted


def command_for(program: Sequence[str], *, module: bool) -> list[str]:
    """A script or a module with this Python, or else a command such as torchrun."""
    if module:
        return [sys.executable, "-m", *program]
    path = Path(program[0])
    if path.suffix != ".py" and path.is_file() and os.access(path, os.X_OK):
        return [str(path.absolute()), *program[1:]]
    if path.exists() and (not path.is_dir() or (path / "__main__.py").exists()):
        return [sys.executable, "--", *program] if program[0].startswith("-") else [sys.executable, *program]
    own_environment_first = os.pathsep.join([sysconfig.get_path("scripts"), *os.get_exec_path()])
    if found := shutil.which(program[0], path=own_environment_first):
        return [found, *program[1:]]
    raise UsageError(
        f"There is no script or command '{program[0]}'.", "Check the path. For a module, use -m."
    )


def _environment(orders: Orders) -> dict[str, str]:
    inherited = [path for path in os.environ.get("PYTHONPATH", "").split(os.pathsep) if path != str(_STARTUP)]
    paths = [str(_STARTUP), *(inherited if inherited != [""] else [])]
    return {**os.environ, "PYTHONPATH": os.pathsep.join(paths), **orders.as_environment()}


def become(command: Sequence[str], orders: Orders | None) -> NoReturn:
    """In this very process, so that signals and the exit status are the program's own."""
    for ignored in (signal.SIGPIPE, signal.SIGXFSZ):  # by Python, which exec would pass on
        signal.signal(ignored, signal.SIG_DFL)
    os.execve(command[0], list(command), _environment(orders) if orders else os.environ)


def _die_with(parent: int) -> None:
    """In the program's process. SIGKILL cannot be forwarded, so the kernel must do it."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
    if os.getppid() != parent:
        os.kill(os.getpid(), signal.SIGKILL)


def count(command: Sequence[str], orders: Orders) -> CountedRun:
    started = time.monotonic()
    with tempfile.TemporaryDirectory(prefix="autotune-", ignore_cleanup_errors=True) as folder:
        environment, this = _environment(replace(orders, tally=folder)), os.getpid()
        child = subprocess.Popen(
            command, env=environment, close_fds=False, preexec_fn=lambda: _die_with(this)
        )

        def forward(number: int, frame: object) -> None:
            if number not in _FROM_A_TERMINAL or not _has_terminal():
                child.send_signal(number)

        handlers = {number: signal.signal(number, forward) for number in _FORWARDED}
        status, wall_s = child.wait(), time.monotonic() - started
        kept = Path(folder)
        run = CountedRun(
            status, wall_s, tally.read(kept), tally.read_seconds(kept), tally.why_incomplete(kept)
        )
    if not status:  # a program that was stopped may get more signals, which must not cost its tally
        for number, handler in handlers.items():
            signal.signal(number, handler)
    return run


def _has_terminal() -> bool:
    with contextlib.suppress(OSError), Path("/dev/tty").open("rb", buffering=0) as terminal:
        return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    return False


def exit_as(status: int) -> NoReturn:
    if status < 0:
        sys.stdout.flush()
        with contextlib.suppress(OSError):  # SIGKILL has no handler
            signal.signal(-status, signal.SIG_DFL)
        os.kill(os.getpid(), -status)
    sys.exit(status)
