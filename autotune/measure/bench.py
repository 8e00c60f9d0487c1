"""A worker's device and routes, and the checking and timing of one job on them."""

from __future__ import annotations

import functools
import zlib
from collections.abc import Callable
from dataclasses import replace
from statistics import median
from typing import Any

import torch

from autotune.core.measurements import (
    FAILED,
    FIT,
    OUT_OF_MEMORY,
    PINNED,
    SENTINEL,
    UNSTEADY,
    UNSUPPORTED,
    WRONG,
    Cell,
)
from autotune.core.names import CUDA, FAST, SLOW, STOCK, route_label
from autotune.core.problem import Problem
from autotune.errors import FLAGGED, LeftToStockError, PastLimitError, SweepError, describe, is_out_of_memory
from autotune.gpu import outside
from autotune.gpu.state import AllocatorState
from autotune.measure.stopping import StoppingRule
from autotune.measure.timer import Timer
from autotune.ops import checking
from autotune.ops.checking import as_tuple
from autotune.ops.contests import every_contest
from autotune.ops.running import routes
from autotune.plan.job import Job
from autotune.plan.plan import Plan

ATTEMPTS = 3  # at a timing whose two probes agree
STATE_MATTERS_BELOW_US = 1e4  # the slow state adds a few hundred at most
# One hard matrix sends a whole call to stock. A long batch may hold one by chance, and is then drawn again.
LONG_BATCH, DRAWS = 256, 3

Arguments = tuple[Any, ...]


def _open_gpu(index: int) -> torch.device:
    count = torch.cuda.device_count() if torch.cuda.is_available() and torch.version.cuda else 0
    if not count:
        raise SweepError(*outside.why_torch_has_no_gpu())
    if index >= count:
        raise SweepError(
            f"There is no GPU {index}: PyTorch sees {count}.", f"Give --gpu from 0 to {count - 1}."
        )
    torch.cuda.set_device(index)
    torch.cuda.synchronize()
    torch.backends.cuda.matmul.allow_tf32 = False
    return torch.device("cuda", index)


class Bench:
    def __init__(self, plan: Plan, announce: Callable[[str | None], None]) -> None:
        """`announce` is told which route is about to run, so that a crash can be laid at its door."""
        self.plan = plan
        self.announce = announce
        self.problem: Problem | None = None  # of the latest input; None while a route loads
        self.state: AllocatorState | None = None
        self._routes: dict[tuple[str, str], routes.Route] = {}
        if plan.device == CUDA:
            self.device = _open_gpu(plan.gpu)
            from autotune.gpu import driver

            self.state = AllocatorState(driver.allocate, driver.free)
            self.timer = Timer(torch.cuda.synchronize)
        else:
            torch.set_num_threads(1)  # threads make small timings erratic
            self.device = torch.device("cpu")
            self.timer = Timer(lambda: None)

    def load(self, op: str, name: str) -> routes.Route:
        if (op, name) not in self._routes:
            problem, self.problem = self.problem, None
            self.announce(route_label(op, name))
            try:
                spec = self.plan.routes_for(op)[name]
                self._routes[op, name] = routes.load(spec, self.plan.magma)
            finally:
                self.problem = problem
        self.announce(route_label(op, name))
        return self._routes[op, name]

    def select(self, op: str, arguments: Arguments, name: str) -> Callable[[], Any]:
        route = self.load(op, name)
        if self.device.type == "cuda":
            torch.backends.cuda.preferred_linalg_library(route.preference)
        return functools.partial(route.call, *arguments)

    def make_input(self, problem: Problem, round: int = 0, draw: int = 0) -> Arguments:
        self.problem = problem
        self.announce(None)
        seed = zlib.crc32(f"{self.plan.seed} {problem} {round}".encode(), draw)
        return checking.make_input(problem, self.device, seed)

    def measure(self, job: Job) -> list[Cell]:
        """A route that runs out of memory loses its cell. If stock or the check does, so does the shape."""
        for _ in range(2):
            try:
                return self._measure(job)
            except Exception as error:
                if not is_out_of_memory(error):
                    raise
                note = describe(error)
            torch.cuda.empty_cache()  # the libraries allocate outside it
        return [replace(job.blank_cell(), route=name, status=OUT_OF_MEMORY, note=note) for name in job.routes]

    def _measure(self, job: Job, draw: int = 0) -> list[Cell]:
        blank, faults = job.blank_cell(), []
        arguments = self.make_input(job.problem, job.round, draw)
        for name in job.routes:
            if fault := self._check(replace(blank, route=name), arguments):
                faults.append(fault)
                del arguments  # the route may have written to it
                if fault.note == FLAGGED and job.problem.batch >= LONG_BATCH and draw + 1 < DRAWS:
                    return self._measure(job, draw + 1)
                arguments = self.make_input(job.problem, job.round, draw)
        sound = [name for name in job.routes if name not in {fault.route for fault in faults}]
        if job.history != PINNED:
            return faults + self._time(blank, arguments, sound, None, {})
        fast = self._time(blank, arguments, sound, FAST, {})
        again = [name for name in sound if name in job.also_slow]
        known = {cell.route: median(cell.samples) for cell in fast}
        if job.use == FIT and min(known.values(), default=0) > STATE_MATTERS_BELOW_US:
            return faults + fast
        return (
            faults
            + fast
            + self._time(replace(blank, history=f"{PINNED}:{SLOW}"), arguments, again, SLOW, known)
        )

    def _check(self, cell: Cell, arguments: Arguments) -> Cell | None:
        """Run a route once, which also warms it up. Returns a cell only if something is wrong."""
        answer = None
        try:
            answer = as_tuple(self.select(cell.problem.op, arguments, cell.route)())
            wrong = checking.why_wrong(cell.problem.op, arguments, answer)
            checking.poison(answer)
        except (PastLimitError, LeftToStockError) as error:
            return replace(cell, status=UNSUPPORTED, note=str(error))
        except (Exception, SystemExit) as error:
            self.timer.wait()  # raises in turn after a launch error, when this process is of no more use
            if is_out_of_memory(error) and (answer is not None or cell.route == STOCK):
                raise
            return replace(
                cell, status=OUT_OF_MEMORY if is_out_of_memory(error) else FAILED, note=describe(error)
            )
        return replace(cell, status=WRONG, note=wrong) if wrong else None

    def _time(
        self, blank: Cell, arguments: Arguments, names: list[str], pin: str | None, known: dict[str, float]
    ) -> list[Cell]:
        if not names:
            return []
        op = blank.problem.op
        # Sentinels are compared across states and not between routes, so none is dropped or cut short.
        contests = [] if blank.use == SENTINEL else every_contest(op, {*names, *known})
        for _ in range(ATTEMPTS):
            if self.state and pin and not self.state.pin(pin) and pin == SLOW:
                return []  # this driver has no slow state
            before = [self.state.probe()] if self.state else []
            rule = StoppingRule(contests, known)
            statuses = self.timer.race(names, functools.partial(self.select, op, arguments), rule)
            probes = [*before, self.state.probe()] if self.state else []
            states = {state for state, _ in probes}
            if len(states) <= 1:
                break
        steady = len(states) <= 1
        return [
            replace(
                blank,
                route=name,
                samples=tuple(rule.samples[name]),
                probes=tuple(round(cost, 1) for _, cost in probes),
                state=next(iter(states), None) if steady else None,
                status=statuses[name] if steady else UNSTEADY,
            )
            for name in names
        ]
