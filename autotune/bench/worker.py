"""The process that times PyTorch, with the table off and on in turns."""

from __future__ import annotations

import functools
import gc
import operator
import time
from collections.abc import Callable
from statistics import median
from typing import Any

import torch

from autotune.bench import shapes
from autotune.bench.shapes import BACK_TO_BACK, CHECKED, IN_A_ROW, SINGLE, WITH_BACKWARD
from autotune.core.names import CUDA, DEFAULT_OP, FAST, STOCK
from autotune.core.problem import Problem
from autotune.errors import AutotuneError
from autotune.gpu import fingerprint, states
from autotune.measure.bench import Bench
from autotune.ops import checking
from autotune.ops.checking import as_tuple, reference
from autotune.ops.registry import OPS
from autotune.plan.plan import Plan
from autotune.runtime import dispatcher, learning
from autotune.runtime.rerouting import Rerouting
from autotune.runtime.selection import Selection
from autotune.workers import serving

ENABLED = "enabled"
_PASSING_TURNS = 100
_WARM_UPS, _LONGEST_WARM_UP_S = 8, 5e-4
_LONG_CALL_S = 0.02
_MATMUL_N = {"cuda": 4096, "cpu": 256}

Call = Callable[[], Any]


def _with_backward(function: Callable[..., Any], arguments: tuple[Any, ...], tensor_count: int) -> Call:
    """For every input, from the last result that has a gradient."""
    leaves, options = (
        [each.detach().requires_grad_() for each in arguments[:tensor_count]],
        arguments[tensor_count:],
    )
    results = as_tuple(function(*leaves, *options))
    at = max(at for at, each in enumerate(results) if each.requires_grad)
    weights = torch.randn_like(results[at], memory_format=torch.contiguous_format)
    return lambda: torch.autograd.grad(as_tuple(function(*leaves, *options))[at], leaves, weights)


def call_in(mode: str, op: str, arguments: tuple[Any, ...], through: str | None = None) -> Call:
    """`through` names a function of `torch.linalg` that is to call the op."""
    if through:
        return functools.partial(getattr(torch.linalg, through), arguments[0])
    function = getattr(reference(op), "public", reference(op).stock)
    single = functools.partial(function, *arguments)
    if mode == CHECKED and (wait := OPS[op].hidden_wait):
        return functools.partial(operator.attrgetter(wait.function.removeprefix("torch."))(torch), *arguments)
    if mode == BACK_TO_BACK:
        return lambda: [single() is None for _ in range(IN_A_ROW)]
    if mode == WITH_BACKWARD:
        return _with_backward(function, arguments, len(OPS[op].inputs))
    return single


class _Requests:
    def __init__(self, heartbeat: int) -> None:
        self._rates: dict[torch.dtype, float] = {}

    def open(self, plan: Plan, selection: Selection) -> dict[str, str]:
        if not dispatcher.is_supported():
            raise AutotuneError(
                f"Rerouting needs torch 2.9 or later, not {torch.__version__}.", "Upgrade it."
            )
        self._bench = Bench(plan, lambda route: None)
        self._rerouting = Rerouting(selection)
        self._index = plan.gpu if plan.device == CUDA else -1
        self._chooser = self._rerouting.devices[plan.device].chooser
        gc.freeze()
        return fingerprint.of_gpu(None) if self._bench.state else fingerprint.of_host()

    def _select(self, call: Call, name: str, long: set[str] | None = None) -> Call:
        """Switching empties the caches, so both sides switch, and then call a few times if that is cheap.

        `long` gathers the sides whose calls are so long that one warm-up serves all their turns.
        """
        self._rerouting.stop()
        self._rerouting.start()
        if name != ENABLED:
            self._rerouting.stop()
        started = time.perf_counter()
        for _ in range(0 if long and name in long else _WARM_UPS):
            call()
            self._bench.timer.wait()
            if (took_s := time.perf_counter() - started) > _LONGEST_WARM_UP_S:
                if long is not None and name == STOCK and took_s > _LONG_CALL_S:
                    long.add(name)
                break
        return call

    def _medians(self, call: Call, *names: str) -> dict[str, float]:
        return self._bench.timer.medians(names, functools.partial(self._select, call, long=set()))

    def _floor_us(self, problem: Problem, matrices: torch.Tensor) -> float:
        """The larger of a copy, and of 2n³·batch operations at the speed of a large product."""
        if matrices.dtype not in self._rates:
            n = _MATMUL_N[matrices.device.type]
            square = matrices.new_empty(n, n).uniform_()
            self._rates[matrices.dtype] = n**3 / self._medians(lambda: square @ square, STOCK)[STOCK]
        return max(self._medians(matrices.clone, STOCK)[STOCK], problem.work / self._rates[matrices.dtype])

    def _route(self, problem: Problem, through: str | None) -> str:
        choice = self._chooser.choose(problem, self._index, signs_cancel=bool(through))
        return (choice.by_state[FAST] if choice.by_state else choice).line.route or STOCK

    def _time(
        self, problem: Problem, arguments: tuple[Any, ...], modes: tuple[str, ...], through: str | None
    ) -> tuple[bool, dict[str, dict[str, float]]]:
        """Whether that was in the fast state. In the slow one, stock would lose more than the table wins."""
        is_fast = self._bench.state is None or states.cure(self._index) is None
        times = {
            mode: self._medians(call_in(mode, problem.op, arguments, through), STOCK, ENABLED)
            for mode in modes
        }
        if BACK_TO_BACK in times:
            times[BACK_TO_BACK] = {name: us / IN_A_ROW for name, us in times[BACK_TO_BACK].items()}
        return is_fast, times

    def measure_again(
        self, problem: Problem, modes: tuple[str, ...], through: str | None = None
    ) -> dict[str, dict[str, float]]:
        return self._time(problem, self._bench.make_input(problem), modes, through)[1]

    def measure(self, problem: Problem, modes: tuple[str, ...], through: str | None = None) -> dict[str, Any]:
        arguments = self._bench.make_input(problem)
        answer = as_tuple(self._select(functools.partial(reference(problem.op).stock, *arguments), ENABLED)())
        if wrong := checking.why_wrong(problem.op, arguments, answer):
            raise AutotuneError(f"With the table on, {problem} is wrong: {wrong}.", "Do not use this table.")
        del answer
        is_fast, times = self._time(problem, arguments, modes, through)
        floor = self._floor_us(problem, arguments[0]) if problem.op == DEFAULT_OP and len(modes) > 1 else None
        if self._bench.state and torch.cuda.memory_reserved() > 8 << 30:
            torch.cuda.empty_cache()  # the peers need room too
        return {
            "route": self._route(problem, through),
            "fast_state": is_fast,
            "times_us": times,
            "floor_us": floor,
        }

    def _is_passed_on(self, problem: Problem) -> bool:
        choice = self._chooser.choose(problem, self._index)
        return not (choice.target or choice.by_state)

    def passing_costs(self, op: str) -> list[dict[str, Any]]:
        """On the smallest call that takes each of the two ways to stock, if the op is taken over."""
        ways: dict[bool, Problem] = {}
        for problem in shapes.small(op) if op in self._chooser.ops else ():
            if self._chooser.may_hold_gil(problem) not in ways and self._is_passed_on(problem):
                self._select(call_in(SINGLE, op, self._bench.make_input(problem)), ENABLED)  # it may learn
                ways |= {self._chooser.may_hold_gil(problem): problem} if self._is_passed_on(problem) else {}
        costs = []
        for quick, problem in ways.items():
            call = call_in(SINGLE, op, self._bench.make_input(problem))
            turns = [
                [median(self._bench.timer.turn(self._select(call, name))) for name in (STOCK, ENABLED)]
                for _ in range(_PASSING_TURNS)
            ]
            times = {"stock_us": median(t[0] for t in turns), "added_us": median(t[1] - t[0] for t in turns)}
            costs.append({"op": op, "problem": str(problem), "holds_gil": quick, **times})
        return costs

    def lessons(self) -> list[dict[str, Any]]:
        return [
            each.lesson.problem.record
            | {"stock_us": each.lesson.stock_us, "routes_us": each.lesson.routes_us}
            | {"cost_s": each.cost_s, "total_s": each.total_s}
            for each in learning.memory.taught
        ]

    def faults(self) -> list[str]:
        """A route that failed was timed as stock."""
        return list(self._chooser.warnings.values())


if __name__ == "__main__":
    serving.main(_Requests)
