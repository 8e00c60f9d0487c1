"""Running an unchanged program, with each of its Python processes joined to a table or a tally."""

from __future__ import annotations

import contextlib
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import NoReturn

from autotune.errors import AutotuneError, UsageError
from autotune.runtime import tally

_VARIABLE = "AUTOTUNE_RUN"  # only the environment reaches every child
_STARTUP = Path(__file__).absolute().with_name("startup")
_FORWARDED = (signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2)


@dataclass(frozen=True)
class Orders:
    tables: Sequence[str] = ()
    force: bool = False
    said: Sequence[str] = ()  # warnings that the command has given for all
    tracing: bool = False  # count the ops that no table has, too
    tally: str | None = None
    plugins: Sequence[str] = ()
    timing: bool = False  # time every call of `torch.linalg`
    ops: Sequence[str] | None = None
    learn: bool = True
    is_named: bool = True
    any_signs: bool = False


@dataclass(frozen=True)
class CountedRun:
    status: int  # negative for a signal
    wall_s: float
    calls: Counter[tally.Line]
    seconds: Mapping[tally.Line, float]


def command_for(program: Sequence[str], *, module: bool) -> list[str]:
    """A script or a module with this Python, or else a command such as torchrun."""
    if module:
        return [sys.executable, "-m", *program]
    path = Path(program[0])
    if path.suffix != ".py" and path.is_file() and os.access(path, os.X_OK):
        return [str(path.absolute()), *program[1:]]
    if path.exists():
        return [sys.executable, "--", *program] if program[0].startswith("-") else [sys.executable, *program]
    beside_python = os.pathsep.join([*os.get_exec_path(), str(Path(sys.executable).parent)])
    if found := shutil.which(program[0], path=beside_python):
        return [found, *program[1:]]
    raise UsageError(
        f"There is no script or command '{program[0]}'.", "Check the path. For a module, use -m."
    )


def _environment(orders: Orders) -> dict[str, str]:
    inherited = [path for path in os.environ.get("PYTHONPATH", "").split(os.pathsep) if path != str(_STARTUP)]
    paths = [str(_STARTUP), *(inherited if inherited != [""] else [])]
    return {**os.environ, "PYTHONPATH": os.pathsep.join(paths), _VARIABLE: json.dumps(asdict(orders))}


def become(command: Sequence[str], orders: Orders) -> NoReturn:
    """In this very process, so that signals and the exit status are the program's own."""
    for ignored in (signal.SIGPIPE, signal.SIGXFSZ):  # by Python, which exec would pass on
        signal.signal(ignored, signal.SIG_DFL)
    os.execve(command[0], list(command), _environment(orders))


def count(command: Sequence[str], orders: Orders) -> CountedRun:
    started = time.monotonic()
    with tempfile.TemporaryDirectory(prefix="autotune-", ignore_cleanup_errors=True) as folder:
        child = subprocess.Popen(command, env=_environment(replace(orders, tally=folder)), close_fds=False)

        def forward(number: int, frame: object) -> None:
            if number != signal.SIGINT or not _has_terminal():  # which sends Ctrl-C to the program as well
                child.send_signal(number)

        handlers = {number: signal.signal(number, forward) for number in (*_FORWARDED, signal.SIGINT)}
        status, wall_s = child.wait(), time.monotonic() - started
        run = CountedRun(status, wall_s, tally.read(Path(folder)), tally.read_seconds(Path(folder)))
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


def join() -> None:
    """In one of the program's processes, which has just imported torch."""
    if _VARIABLE not in os.environ:
        return
    from autotune.runtime import selection
    from autotune.runtime.switch import process

    orders = Orders(**json.loads(os.environ[_VARIABLE]))
    process.tally, process.tracing, process.timing = tally.Tally(orders.tally), orders.tracing, orders.timing
    process.said.update(orders.said)
    try:
        candidates = tuple(map(selection.load, orders.tables))
    except AutotuneError as error:
        candidates = ()
        process.say_once(f"This process stays on stock. {error}")
    process.switch_to(
        selection.Selection(
            candidates,
            tuple(orders.said),
            orders.force,
            tuple(orders.plugins),
            selection.ops_named(orders.ops),
            orders.learn,
            orders.is_named,
            orders.any_signs,
        )
    )
