"""Errors that are meant for the user: each names its cause and the next step."""

import re

# Reasons to leave a call to stock.
CAPTURING = "a CUDA graph is being captured"
FLAGGED = "a matrix is singular, not finite or too hard for the route"
NEEDS_LINUX = "autotune needs Linux. On Windows, install it under WSL 2."
_OUT_OF_MEMORY = re.compile(
    r"out.?of.?memory|alloc_failed|memory_?allocation|(can't|cannot) allocate memory", re.IGNORECASE
)


class AutotuneError(Exception):
    exit_code = 1

    def __init__(self, cause: str, hint: str = "") -> None:
        super().__init__(cause, hint)
        self.cause = cause
        self.hint = hint

    def __str__(self) -> str:
        return f"{self.cause} {self.hint}".strip()


class UsageError(AutotuneError, ValueError):
    """The call itself is wrong: a flag, a name or a value."""

    exit_code = 2


class FileError(AutotuneError):
    """A run, table or timings file cannot be read or written."""


class SweepError(AutotuneError):
    """This machine cannot do the sweep that was asked for."""


class AutotuneWarning(UserWarning):
    """A program goes on, but on stock PyTorch or on a table that may not fit."""


class PastLimitError(RuntimeError):
    """This card is too small for a route on this problem. The route's other problems are not affected."""


class LeftToStockError(RuntimeError):
    """A route cannot take this one call, or would answer it otherwise than stock. The message says why."""


class WrongRouteError(RuntimeError):
    """A route has failed its check on this machine. The message says how."""


class NoMagmaError(RuntimeError):
    """A route needs a routine that this MAGMA lacks, or there is no MAGMA at all."""


def is_out_of_memory(error: BaseException) -> bool:
    """Only Python and PyTorch's own cache have an error class for it. The libraries say it in words."""
    return isinstance(error, MemoryError) or bool(_OUT_OF_MEMORY.search(f"{type(error).__name__} {error}"))


def describe(error: BaseException) -> str:
    """Any error, in one line."""
    return f"{type(error).__name__}: {error}".splitlines()[0][:300]
