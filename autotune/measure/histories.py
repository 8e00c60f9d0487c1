"""What a worker does before it times anything. Each history needs a process of its own."""

from __future__ import annotations

import threading
from collections.abc import Callable

import torch

from autotune.core.problem import Problem
from autotune.ops.inv import make_input

# The fewest that bring on the slow state where it has been measured; a handle takes about 128 KiB.
_SEVERAL = 3
_HANDLE_BYTES = 128 << 10


def _create_handles(count: int) -> list[int]:
    from nvmath.bindings import cusolverDn

    return [cusolverDn.create() for _ in range(count)]


def _destroyed(device: torch.device) -> None:
    from nvmath.bindings import cusolverDn

    for handle in _create_handles(_SEVERAL):
        cusolverDn.destroy(handle)


def _used(device: torch.device) -> None:
    """Steps A and B of the 2021 report: a MAGMA inverse, then a cuSOLVER one. The timing is step C."""
    for library, batch in (("magma" if torch.cuda.has_magma else "default", 4), ("cusolver", 1)):
        torch.backends.cuda.preferred_linalg_library(library)
        torch.linalg.inv_ex(make_input(Problem("inv", "float32", 32, batch), device, seed=0))


def _threads(device: torch.device) -> None:
    matrix = make_input(Problem("inv", "float32", 32, 1), device, seed=0)[0]
    called = threading.Semaphore(0)
    errors: list[Exception] = []

    def call_and_stay() -> None:
        try:
            torch.cuda.set_device(device)
            torch.linalg.qr(matrix)
        except Exception as error:
            errors.append(error)
        called.release()
        threading.Event().wait()  # a thread that ends hands its handle back to the pool

    for _ in range(_SEVERAL):
        threading.Thread(target=call_and_stay, daemon=True).start()
        called.acquire()  # first linalg calls from several threads at once can raise
    if errors:
        raise errors[0]


def _allocated(device: torch.device) -> None:
    """The control: the memory of those handles, and no handle."""
    from autotune.gpu import driver

    for _ in range(_SEVERAL):
        driver.allocate(_HANDLE_BYTES)


_HISTORIES: dict[str, Callable[[torch.device], object]] = {
    "fresh": lambda device: None,
    "created": lambda device: _create_handles(1),
    "used": _used,
    "destroyed": _destroyed,
    "threads": _threads,
    "allocated": _allocated,
}


def apply_history(history: str, device: torch.device) -> None:
    if history.startswith("handles:"):
        _create_handles(int(history.removeprefix("handles:")))
    else:
        _HISTORIES[history](device)
