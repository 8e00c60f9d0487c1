"""What rerouting needs from a kind of device. The CPU's is there so that it all runs without a GPU."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Any, Protocol

import torch

from autotune.core.names import ANY, CPU, CUDA
from autotune.errors import is_out_of_memory
from autotune.gpu import fingerprint, states
from autotune.ops.route_spec import RouteSpec

CAPTURING = "a CUDA graph is being captured"
_NO_PREFERENCE = 0  # LinalgBackend::Default. Numbers compare in half the time of the enum
_SHORT_OF_MEMORY_BYTES = 256 << 20


class Backend(Protocol):
    """`index` numbers the devices of one kind."""

    name: str

    def describe(self, index: int) -> dict[str, str]:
        """The part of a fingerprint that decides whether a table fits."""

    def state(self, index: int) -> str: ...

    def why_not_now(self, spec: RouteSpec) -> str | None:
        """Why this route cannot run at this moment, or None."""

    def run(self, index: int, call: Callable[..., Any], given: tuple[Any, ...]) -> Any:
        """With that device current."""

    def is_ready_for(self, index: int) -> Callable[[torch.Tensor], bool]:
        """A quick test that a capturable route may run now, and that `run` would have nothing to do."""

    def is_short_of_memory(self, index: int) -> bool:
        """A library that cannot make a handle then reports only an internal error."""


class Cpu:
    name = CPU

    def describe(self, index: int) -> dict[str, str]:
        return {}

    def state(self, index: int) -> str:
        return ANY

    def why_not_now(self, spec: RouteSpec) -> str | None:
        return None

    def run(self, index: int, call: Callable[..., Any], given: tuple[Any, ...]) -> Any:
        return call(*given)

    def is_ready_for(self, index: int) -> Callable[[torch.Tensor], bool]:
        return lambda matrices: True

    def is_short_of_memory(self, index: int) -> bool:
        return False


class _Thread(threading.local):
    has_context = False


class Cuda:
    name = CUDA

    def __init__(self) -> None:
        self._thread = _Thread()
        self._preferred: Callable[[], Any] = torch._C._get_linalg_preferred_backend

    def describe(self, index: int) -> dict[str, str]:
        software = {"torch": str(torch.__version__), "cuda": str(torch.version.cuda)}
        return {"gpu": torch.cuda.get_device_name(index), **software, **fingerprint.of_libraries()}

    def state(self, index: int) -> str:
        # Deterministic programs must get the same route in each run.
        return ANY if torch.are_deterministic_algorithms_enabled() else states.recent(index)

    def why_not_now(self, spec: RouteSpec) -> str | None:
        if self._preferred().value != _NO_PREFERENCE:
            return "the program has set a preferred library"
        return CAPTURING if not spec.capturable and torch.cuda.is_current_stream_capturing() else None

    def run(self, index: int, call: Callable[..., Any], given: tuple[Any, ...]) -> Any:
        if torch._C._cuda_getDevice() != index:
            with torch.cuda.device(index):
                return self.run(index, call, given)
        if not self._thread.has_context:
            from autotune.gpu import driver

            driver.bind(index)
            self._thread.has_context = True
        return call(*given)

    def is_ready_for(self, index: int) -> Callable[[torch.Tensor], bool]:
        thread, current, preferred = self._thread, torch._C._cuda_getDevice, self._preferred
        return lambda matrices: (
            matrices.get_device() == index == current()
            and thread.has_context
            and preferred().value == _NO_PREFERENCE
        )

    def is_short_of_memory(self, index: int) -> bool:
        try:
            return torch.cuda.mem_get_info(index)[0] < _SHORT_OF_MEMORY_BYTES
        except RuntimeError as error:
            return is_out_of_memory(error)


def named(device: str) -> Backend:
    return Cuda() if device == CUDA else Cpu()
