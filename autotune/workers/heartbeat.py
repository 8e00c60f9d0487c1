"""What a worker is running, and until when: its parent's means to notice a hang and to lay the blame.

A file and not a message: waking the parent would disturb the timing that follows.
"""

from __future__ import annotations

import math
import os
import pickle
import time
from dataclasses import dataclass
from typing import Any

_BYTES = 2048


@dataclass(frozen=True)
class Step:
    route: str | None = None  # its label; None while no route runs
    problem: Any = None  # None while a route loads
    patience_s: float = math.inf


def write(heartbeat: int, step: Step) -> None:
    os.pwrite(heartbeat, pickle.dumps((time.monotonic(), step)).ljust(_BYTES), 0)


def read(heartbeat: int) -> tuple[float, Step]:
    """The step, with the `time.monotonic` at which it began."""
    content = b""
    while (again := os.pread(heartbeat, _BYTES, 0)) != content:  # a read may meet a write halfway
        content = again
    began, step = pickle.loads(content)
    return began, step
