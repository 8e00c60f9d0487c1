"""The process that times another library's inverse. It never loads torch."""

from __future__ import annotations

import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from autotune.core.problem import Problem
from autotune.measure.timer import Timer
from autotune.ops.lu import peers
from autotune.workers import serving


@dataclass(frozen=True)
class _Peer:
    version: str
    send: Callable[[Any], Any]
    invert: Callable[[Any], Any]  # and wait
    fetch: Callable[[Any], Any] = np.asarray
    tidy: Callable[[], object] = lambda: None


def _cupy(gpu: int) -> _Peer:
    import cupy

    device = cupy.cuda.Device(gpu)
    device.use()
    function = peers.function_in(cupy.linalg)

    def invert(matrices: Any) -> Any:
        inverse = function(matrices)
        device.synchronize()
        return inverse

    pool = cupy.get_default_memory_pool()
    return _Peer(cupy.__version__, cupy.asarray, invert, cupy.asnumpy, pool.free_all_blocks)


def _jax(gpu: int) -> _Peer:
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # or it takes most of the card
    import jax

    jax.config.update("jax_enable_x64", True)
    device, jitted = jax.devices("gpu")[gpu], jax.jit(peers.function_in(jax.numpy.linalg))
    return _Peer(
        jax.__version__,
        lambda matrices: jax.device_put(matrices, device),
        lambda matrices: jitted(matrices).block_until_ready(),
    )


def _numpy(gpu: int) -> _Peer:
    return _Peer(np.__version__, np.asarray, peers.function_in(np.linalg))


class _Requests:
    def __init__(self, heartbeat: int) -> None:
        self._timer = Timer(lambda: None)

    def open(self, name: str, gpu: int) -> str:
        self._peer = {"cupy": _cupy, "jax": _jax, "numpy": _numpy}[name](gpu)
        return self._peer.version

    def measure(self, problem: Problem) -> float:
        peer, on_host = self._peer, peers.make_input(problem)
        matrices = peer.send(on_host)
        last = peer.fetch(peer.invert(matrices)[-1])
        if not peers.is_right(on_host[-1], last):
            raise RuntimeError("its answer is wrong")
        times = self._timer.medians(["peer"], lambda name: lambda: peer.invert(matrices))
        peer.tidy()
        return times["peer"]


if __name__ == "__main__":
    serving.main(_Requests)
