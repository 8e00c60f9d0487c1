"""Things on a device that no two threads may use at a time."""

from __future__ import annotations

import threading
import weakref
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, TypeVar

from autotune.gpu import driver

_Thing = TypeVar("_Thing")


@dataclass
class _Loan(Generic[_Thing]):
    thing: _Thing


def per_thread(make: Callable[[], _Thing]) -> Callable[[int], _Thing]:
    """One for each thread and device. As in PyTorch, a thread that ends leaves its own to the next."""
    spare: dict[int, list[_Thing]] = defaultdict(list)
    local = threading.local()

    def get(device: int) -> _Thing:
        loans: dict[int, _Loan[_Thing]] = vars(local)  # type: ignore[assignment]
        if device not in loans:
            try:
                thing = spare[device].pop()
            except IndexError:
                with driver.setting_up(device):
                    thing = make()
            loans[device] = _Loan(thing)
            weakref.finalize(loans[device], spare[device].append, thing)
        return loans[device].thing

    return get
