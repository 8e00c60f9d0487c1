"""The process that times another library. It never loads torch."""

from __future__ import annotations

import importlib
import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from autotune.core.problem import Problem
from autotune.measure.timer import Timer
from autotune.ops.registry import OPS
from autotune.workers import serving

Function = Callable[[Any], Any]


@dataclass(frozen=True)
class _Peer:
    version: str
    linalg: Any  # a module like NumPy's
    send: Function
    waiting: Callable[[Function], Function]  # makes a function of that module ready to be timed
    fetch: Function = np.asarray
    tidy: Callable[[], object] = lambda: None


def _cupy(gpu: int) -> _Peer:
    import cupy

    device = cupy.cuda.Device(gpu)
    device.use()

    def waiting(function: Function) -> Function:
        return lambda matrices: (function(matrices), device.synchronize())[0]

    pool = cupy.get_default_memory_pool()
    return _Peer(cupy.__version__, cupy.linalg, cupy.asarray, waiting, cupy.asnumpy, pool.free_all_blocks)


def _jax(gpu: int) -> _Peer:
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # or it takes most of the card
    import jax

    jax.config.update("jax_enable_x64", True)
    device = jax.devices("gpu")[gpu]

    def waiting(function: Function) -> Function:
        jitted = jax.jit(lambda matrices: tuple(function(matrices)))

        def call(matrices: Any) -> Any:
            results = jitted(matrices)
            results[0].block_until_ready()  # they all come of one computation
            return results

        return call

    return _Peer(
        jax.__version__, jax.numpy.linalg, lambda matrices: jax.device_put(matrices, device), waiting
    )


def _numpy(gpu: int) -> _Peer:
    return _Peer(np.__version__, np.linalg, np.asarray, lambda function: function)


class _Requests:
    def __init__(self, heartbeat: int) -> None:
        self._timer = Timer(lambda: None)

    def open(self, name: str, gpu: int) -> str:
        self._peer = {"cupy": _cupy, "jax": _jax, "numpy": _numpy}[name](gpu)
        return self._peer.version

    def measure(self, problem: Problem) -> float:
        peer, op = self._peer, importlib.import_module(str(OPS[problem.op].peers))
        call, on_host = peer.waiting(op.function_in(peer.linalg)), op.make_input(problem)
        matrices = peer.send(on_host)
        if not op.is_right(on_host[-1], *(peer.fetch(result)[-1] for result in call(matrices))):
            raise RuntimeError("its answer is wrong")
        times = self._timer.medians(["peer"], lambda name: lambda: call(matrices))
        peer.tidy()
        return times["peer"]


if __name__ == "__main__":
    serving.main(_Requests)
