"""The process that times another library. It never loads torch."""

from __future__ import annotations

import functools
import os
import pkgutil
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from autotune.core.problem import Problem
from autotune.measure.timer import Timer
from autotune.ops.peer_calls import PeerCall
from autotune.ops.registry import OPS
from autotune.workers import serving

Function = Callable[..., Any]


@dataclass(frozen=True)
class _Peer:
    version: str
    send: Function
    waiting: Callable[[Function], Function]  # makes a function that returns a tuple ready to be timed
    fetch: Function = np.asarray
    tidy: Callable[[], object] = lambda: None


def _cupy(gpu: int) -> _Peer:
    import cupy

    device = cupy.cuda.Device(gpu)
    device.use()

    def waiting(function: Function) -> Function:
        return lambda *inputs: (function(*inputs), device.synchronize())[0]

    pool = cupy.get_default_memory_pool()
    return _Peer(cupy.__version__, cupy.asarray, waiting, cupy.asnumpy, pool.free_all_blocks)


def _jax(gpu: int) -> _Peer:
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # or it takes most of the card
    import jax

    jax.config.update("jax_enable_x64", True)
    device = jax.devices("gpu")[gpu]

    def waiting(function: Function) -> Function:
        jitted = jax.jit(function)

        def call(*inputs: Any) -> Any:
            results = jitted(*inputs)
            results[0].block_until_ready()  # they all come of one computation
            return results

        return call

    return _Peer(jax.__version__, lambda array: jax.device_put(array, device), waiting)


def _numpy(gpu: int) -> _Peer:
    return _Peer(np.__version__, np.asarray, lambda function: function)


def _results(op: PeerCall, function: Function, *inputs: Any) -> tuple[Any, ...]:
    results = op.call(function, *inputs)
    return tuple(results) if isinstance(results, tuple | list) else (results,)


class _Requests:
    def __init__(self, heartbeat: int) -> None:
        self._timer = Timer(lambda: None)

    def open(self, name: str, gpu: int) -> str:
        self._name = name
        self._peer = {"cupy": _cupy, "jax": _jax, "numpy": _numpy}[name](gpu)
        return self._peer.version

    def measure(self, problem: Problem) -> float | None:
        """None if the library has no such function for a batch."""
        peer, op = self._peer, pkgutil.resolve_name(str(OPS[problem.op].peers))
        if (in_library := op.function_in(self._name)) is None:
            return None
        on_host = op.make_inputs(problem)
        function = peer.waiting(functools.partial(_results, op, in_library))
        call = functools.partial(function, *map(peer.send, on_host))
        if not op.is_right(*(each[-1] for each in (*on_host, *map(peer.fetch, call())))):
            raise RuntimeError("its answer is wrong")
        times = self._timer.medians(["peer"], lambda name: call)
        peer.tidy()
        return times["peer"]


if __name__ == "__main__":
    serving.main(_Requests)
