"""Runners on a Ray cluster. An actor holds a whole card, and starts workers there as a local sweep does."""

from __future__ import annotations

import contextlib
import logging
import os
import socket
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any
from urllib.parse import urlsplit

from autotune.core.measurements import Cell, Machine
from autotune.core.names import CUDA
from autotune.errors import AutotuneError, SweepError, UsageError, describe
from autotune.plan.job import Job
from autotune.plan.plan import Plan, expected_workers
from autotune.runners.live import LiveRunner
from autotune.runners.runner import Runner, RunnerClosedError, RunnerLostError

try:
    import ray
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy
except ImportError:
    raise UsageError(
        "--ray needs Ray, which is not installed.",
        'Install the extra linalg-autotune[ray] on every node: `pip install ".[ray]"` in a clone.',
    ) from None

_CONNECT_S = 5.0
_STRAGGLERS_S = 10.0  # after the first actor has started; a card that another job holds never comes
_GRACE_S = 3.0  # past a deadline, which the actor keeps by itself


class _Card:
    """On a node. Its workers see only the card that Ray has given it."""

    def start(self, plan: Plan, neighbours: int) -> None:
        if plan.device == CUDA:  # Ray does this itself, unless it has been told not to
            os.environ["CUDA_VISIBLE_DEVICES"] = ",".join(map(str, ray.get_gpu_ids()))
        self._runner = LiveRunner(replace(plan, gpu=0), time.monotonic(), expected_workers(plan), neighbours)

    def call(self, name: str, arguments: tuple[Any, ...], seconds_left: float | None) -> Any:
        """Our own errors are returned, since Ray would wrap them in a traceback."""
        deadline = () if seconds_left is None else (self._runner.elapsed() + seconds_left,)
        try:
            return getattr(self._runner, name)(*arguments, *deadline)
        except (AutotuneError, RunnerLostError) as error:
            return error


def _cause(error: Exception) -> str:
    if isinstance(error, ray.exceptions.RayTaskError):
        return describe(error.cause)
    return f"Ray reports {type(error).__name__}"


class RayRunner:
    def __init__(self, actor: Any, host: str, started: float) -> None:
        self._actor, self.host, self._started = actor, host, started
        self._is_closed = False

    def elapsed(self) -> float:
        return time.monotonic() - self._started

    def _send(self, name: str, arguments: tuple[object, ...] = (), seconds_left: float | None = None) -> Any:
        if self._is_closed:  # a call after `ray.shutdown` would start a cluster of its own
            raise RunnerClosedError
        return self._actor.call.remote(name, arguments, seconds_left)

    def _call(self, name: str, *arguments: object, deadline: float) -> Any:
        left = deadline - self.elapsed()
        try:
            answer = ray.get(self._send(name, arguments, left), timeout=max(left, 0) + _GRACE_S)
        except ray.exceptions.RayError as error:
            if self._is_closed:
                raise RunnerClosedError from None
            ray.kill(self._actor)  # so that the jobs in its queue fail at once
            raise RunnerLostError(_cause(error)) from None
        if isinstance(answer, Exception):
            raise answer
        return answer

    def identify(self, deadline: float) -> Machine:
        machine: Machine = self._call("identify", deadline=deadline)
        return machine

    def survey(self, deadline: float) -> Machine:
        machine: Machine = self._call("survey", deadline=deadline)
        return machine

    def run(self, job: Job, deadline: float) -> list[Cell]:
        return list(self._call("run", job, deadline=deadline)) if self.elapsed() < deadline else []

    def adopt(self, machine: Machine) -> None:
        self._send("adopt", (machine,))  # an actor takes its calls in order

    def end_process(self) -> None:
        self._send("end_process")

    def recorded(self, use: str) -> None:
        return None

    def close(self) -> None:
        self._is_closed = True
        ray.kill(self._actor)  # its workers die with it


def _connect(address: str) -> None:
    hint = "Give the head node's HOST:PORT, ray://HOST:PORT, or auto on one of its nodes."
    try:
        if address != "auto":  # Ray itself would try a dead address for minutes
            where = urlsplit(address if "://" in address else f"//{address}")
            if not where.hostname or not where.port:
                raise ValueError("it needs a host and a port")
            socket.create_connection((where.hostname, where.port), _CONNECT_S).close()
        ray.init(address, log_to_driver=False, logging_level=logging.ERROR)
    except ValueError as error:
        raise UsageError(f"Cannot use --ray '{address:.80}': {describe(error)}.", hint) from None
    except (OSError, RuntimeError) as error:
        raise SweepError(f"Cannot reach Ray at {address:.80}: {describe(error).rstrip('.')}.", hint) from None


@contextlib.contextmanager
def _connected(address: str) -> Iterator[None]:
    # Until it is shut down, a thread of Ray's prints the cluster's notices, such as a node's death.
    with contextlib.redirect_stdout(sys.stderr):
        _connect(address)
        try:
            yield
        finally:
            ray.shutdown()


def _start_actors(plan: Plan) -> dict[Any, tuple[str, int, Any]]:
    """Each with its host and its number there, by the reference that is ready when it has started.

    With --cpu there is one for each node.
    """
    on_gpu, starting = plan.device == CUDA, {}
    for node in ray.nodes():
        resources = node["Resources"] if node["Alive"] else {}
        count = int(resources.get("GPU", 0) if on_gpu else min(resources.get("CPU", 0), 1))
        for card in range(count):
            actor = ray.remote(
                num_gpus=int(on_gpu),
                num_cpus=int(not on_gpu),
                scheduling_strategy=NodeAffinitySchedulingStrategy(node["NodeID"], soft=False),
            )(_Card).remote()
            starting[actor.start.remote(plan, count)] = node["NodeID"][:8], card, actor
    if not starting:
        raise SweepError(
            f"The Ray cluster has no {'GPU' if on_gpu else 'CPU'}.", "Add a node that has one, or try --cpu."
        )
    return starting


@contextlib.contextmanager
def runners(
    address: str, plan: Plan, started: float, warn: Callable[[str], None]
) -> Iterator[dict[str, Runner]]:
    found: dict[str, Runner] = {}
    with _connected(address), contextlib.ExitStack() as stack:
        starting = _start_actors(plan)
        if ray.wait(list(starting), timeout=plan.budget_s / 2)[0]:
            ray.wait(list(starting), num_returns=len(starting), timeout=min(_STRAGGLERS_S, plan.budget_s / 8))
        for ready, (host, card, actor) in starting.items():
            name = f"{host}/{card}"
            try:
                ray.get(ready, timeout=0)
                found[name] = stack.enter_context(contextlib.closing(RayRunner(actor, host, started)))
            except ray.exceptions.RayError as error:
                is_taken = isinstance(error, ray.exceptions.GetTimeoutError)
                warn(f"{name} is left out: {'it did not become free' if is_taken else _cause(error)}.")
                ray.kill(actor)
        if not found:
            raise SweepError(
                "No node of the Ray cluster could start.",
                "Check that its cards are free, and that each node has this release of linalg-autotune.",
            )
        yield found
