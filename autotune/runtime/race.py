"""Checking a few routes and timing them beside stock, inside a program and on a small budget."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from autotune.core.lesson import Lesson
from autotune.core.names import STOCK, route_label
from autotune.core.problem import Problem
from autotune.errors import LeftToStockError, PastLimitError, describe, is_out_of_memory
from autotune.interruptions import raise_if_from_signal_handler
from autotune.ops import checking
from autotune.ops.route_spec import RouteSpec
from autotune.ops.running import routes
from autotune.runtime.backends import Backend

# We promise 50 ms and three of stock's calls. The rest of that is for steps that run over their estimate.
BUDGET_S, STOCK_CALLS = 0.030, 3
ROUNDS, BURST = 3, 3
SHORT_S = 1e-3  # such calls come in bursts, and the first round of them is never skipped
OUT_OF_REACH = 2.0  # times the leader
COLD_S = 1e-4  # and so much more, since a short call may take thrice its time in the first round

_warmed: set[tuple[str, str]] = set()  # route and dtype: those whose library has loaded its code


@dataclass
class _Contender:
    name: str
    call: Callable[..., Any]
    plans_slowly: bool = False  # for each new shape
    samples: list[float] = field(default_factory=list)  # in seconds

    @property
    def best(self) -> float:
        """Whatever disturbs a sample only ever makes it longer."""
        return min(self.samples)


@dataclass
class Faults:
    """What went wrong in a race, by route. It counts also where the timings do not."""

    wrong: dict[str, str] = field(default_factory=dict)
    raised: dict[str, str] = field(default_factory=dict)  # which it may not do next time


class Race:
    """On the current device. It raises where memory runs out, or the likeliest route declines the input."""

    def __init__(self, problem: Problem, backend: Backend, index: int, seed: int, faults: Faults) -> None:
        self._problem, self._backend, self._index = problem, backend, index
        self._contenders: dict[str, _Contender] = {}
        self._faults = faults
        self._importing_s = 0.0
        self._started = self._clock()
        self._arguments = checking.make_input(problem, backend.device(index), seed)

    def _clock(self) -> float:
        """It stands still while a route is imported, compiled or given its handles."""
        return time.perf_counter() - self._backend.setup_s() - self._importing_s

    @property
    def cost_s(self) -> float:
        """So far. What a first call took beyond the later ones went into loading code, and is left out."""
        return self._clock() - self._started - sum(c.samples[0] - c.best for c in self._contenders.values())

    def _can_afford(self, seconds: float) -> bool:
        """Without stock, the first route sets the scale."""
        first = next(iter(self._contenders.values()), None)
        return first is None or self.cost_s + seconds <= BUDGET_S + STOCK_CALLS * first.best

    def _sample(self, contender: _Contender, *, check: bool = False) -> str | None:
        """What is wrong with the answer, if it is checked."""
        self._backend.wait(self._index)
        start = self._clock()
        answer = contender.call(*self._arguments)
        self._backend.wait(self._index)
        contender.samples.append(self._clock() - start)
        wrong = checking.why_a_sample_is_wrong(self._problem.op, self._arguments, answer) if check else None
        checking.poison(answer)
        return wrong

    def _load(self, spec: RouteSpec) -> _Contender:
        start = self._clock()
        route = routes.load_for_a_program(spec)
        self._importing_s += self._clock() - start
        return _Contender(spec.name, route.call, spec.is_for_large_matrices)

    def _enter(self, name: str, load: Callable[[], _Contender], *, is_needed: bool = False) -> None:
        try:
            contender = load()
            if wrong := self._sample(contender, check=contender.name != STOCK):
                self._faults.wrong[name] = wrong
                return
            # A first call may load code, or make a long plan. Otherwise a time that is too long only counts
            # against a route, but it must never count against stock.
            used = route_label(self._problem.op, contender.name), self._problem.dtype
            if contender.name == STOCK or contender.plans_slowly or used not in _warmed:
                self._sample(contender)
        except PastLimitError:
            return
        except LeftToStockError:  # a long batch may hold a hard matrix by chance
            if is_needed:
                raise
            return
        except Exception as error:
            raise_if_from_signal_handler(error)
            if is_out_of_memory(error) or self._backend.is_short_of_memory(self._index):
                raise
            self._faults.raised[name] = describe(error)
            return
        _warmed.add(used)
        self._contenders[contender.name] = contender

    def _take_turns(self, *, is_first: bool) -> None:
        leader = min((each.best for each in self._contenders.values()), default=math.inf)
        for contender in self._contenders.values():
            is_short = contender.best < SHORT_S
            if not is_first and contender.best > OUT_OF_REACH * leader + COLD_S:
                continue
            for _ in range(BURST if is_short else 1):
                if (is_short and is_first) or self._can_afford(contender.best):
                    self._sample(contender)

    def run(self, specs: Sequence[RouteSpec], stock: Callable[..., Any] | None) -> Lesson:
        """`specs` has the likeliest route first. `stock` is None where it must not be run."""
        if stock:
            self._enter(STOCK, partial(_Contender, STOCK, stock))
        last_took = 0.0
        for spec in specs:
            longest = max((each.best for each in self._contenders.values()), default=0)
            if spec is specs[0] or longest < SHORT_S or self._can_afford(last_took + longest):
                before = self.cost_s
                self._enter(spec.name, partial(self._load, spec), is_needed=spec is specs[0])
                last_took = self.cost_s - before
        for number in range(ROUNDS):
            self._take_turns(is_first=not number)
        times = {name: round(each.best * 1e6, 2) for name, each in self._contenders.items()}
        return Lesson(self._problem, times.pop(STOCK, None), times, self._faults.wrong)
