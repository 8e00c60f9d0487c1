"""What a worker does before it times anything. Each history needs a process of its own."""

from __future__ import annotations

import threading
from collections.abc import Callable
from dataclasses import replace

import torch

from autotune.core.measurements import handles_in
from autotune.ops import checking
from autotune.ops.checking import reference
from autotune.ops.lu import REPORTED_IN_2021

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
        problem = replace(REPORTED_IN_2021, batch=batch)
        reference(problem.op).stock(*checking.make_input(problem, device, seed=0))


def _threads(device: torch.device) -> None:
    matrix = checking.make_input(replace(REPORTED_IN_2021, batch=1), device, seed=0)[0][0]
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
    if count := handles_in(history):
        _create_handles(count)
    else:
        _HISTORIES[history](device)
