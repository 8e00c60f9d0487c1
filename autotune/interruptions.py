"""Telling our own failures from an exception of the program's signal handler.

Python runs a handler wherever the main thread happens to be, so its exception can surface in our code. Every
place that catches errors inside a program must let that one pass.
"""

from __future__ import annotations

import signal
import traceback
from types import FrameType, TracebackType


def _arguments_of(frame: FrameType) -> list[object]:
    """With the items of a `*rest`, which follows the named ones."""
    code = frame.f_code
    names = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount + 1]
    values = [frame.f_locals.get(name) for name in names]
    return [each for value in values for each in (value if type(value) is tuple else (value,))]


def raise_if_from_signal_handler(error: BaseException) -> None:
    """A handler is known by its code while it is installed, or by its argument: the interrupted frame."""
    installed = {getattr(signal.getsignal(number), "__code__", None) for number in signal.valid_signals()}
    callers: set[int] = set()
    for frame, _ in traceback.walk_tb(error.__traceback__):
        if callers and (frame.f_code in installed or callers.intersection(map(id, _arguments_of(frame)))):
            raise error
        callers.add(id(frame))


def raise_if_not_ours(error: BaseException) -> None:
    """For a catch of everything. A warning is raised only where the program has asked for that."""
    if isinstance(error, Warning):
        raise error
    raise_if_from_signal_handler(error)


class ignoring:
    """As `contextlib.suppress`, for code that runs inside a program."""

    def __init__(self, *kinds: type[Exception]) -> None:
        self._kinds = kinds

    def __enter__(self) -> None:
        return None

    def __exit__(self, kind: object, error: BaseException | None, trace: TracebackType | None) -> bool:
        if not isinstance(error, self._kinds):
            return False
        raise_if_from_signal_handler(error)
        return True
