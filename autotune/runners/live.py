"""A runner that really times, in worker processes."""

from __future__ import annotations

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from autotune.analysis import libraries
from autotune.core.measurements import (
    FAILED,
    PINNED,
    SENTINEL,
    TIMED,
    UNSUPPORTED,
    Cell,
    Machine,
    Unavailable,
)
from autotune.core.names import MAGMA, STOCK, route_label
from autotune.errors import SweepError
from autotune.measure.conditions import Watch
from autotune.ops import stock
from autotune.plan.job import Job
from autotune.plan.plan import Plan
from autotune.runners.runner import RunnerClosedError, RunnerLostError
from autotune.workers.pool import WorkerPool
from autotune.workers.processes import Worker, WorkerLostError

NEW_WORKER_S = 3.0  # about what it costs to replace one
MAX_BLAMELESS_LOSSES = 8  # in a row; then the card itself is taken to be gone
_RETRY_WITHIN_S = 2.0
_SPARED = "not tried, since it kept crashing or hanging"
_LOOPS = "not tried, since this PyTorch gives MAGMA these matrices one at a time"


class LiveRunner:
    """Only `close` may be called while another thread is in a call."""

    host = ""

    def __init__(self, plan: Plan, started: float, workers: int, neighbours: int = 1) -> None:
        """`started` is the `time.monotonic` from which the budget runs; `workers`, how many to expect."""
        self._plan = plan
        self._started = started
        self._closed, self._in_use = threading.Event(), threading.Lock()
        self._pool = WorkerPool(workers, neighbours, self._closed)
        self._worker: Worker | None = None
        self._history: str | None = None
        self._machine = Machine("", {})
        self._watch, self._was_calm = Watch(), True
        self._blameless_losses = 0
        self._pool.start()

    def elapsed(self) -> float:
        return time.monotonic() - self._started

    def recorded(self, use: str) -> None:
        return None

    @contextmanager
    def _using(self) -> Iterator[None]:
        with self._in_use:
            if self._closed.is_set():
                raise RunnerClosedError
            yield

    def _worker_for(self, history: str | None, deadline: float) -> Worker:
        if self._worker is None or history != self._history:
            self.end_process()
            self._worker, self._history = self._pool.take(deadline - self.elapsed()), history
            skip = frozenset(self._machine.unavailable)
            self._worker.ask("open", self._plan, history, skip, timeout=deadline - self.elapsed())
        return self._worker

    def _ask_before_timing(self, deadline: float, request: str, *arguments: object) -> Machine:
        """Raises WorkerLostError only where a route that the sweep can do without is to blame."""
        try:
            with self._using():
                worker = self._worker_for(None, deadline)
                machine: Machine = worker.ask(request, *arguments, timeout=deadline - self.elapsed())
        except WorkerLostError as lost:
            self._worker = None
            if self._closed.is_set():
                raise RunnerClosedError from None
            if lost.timed_out:
                raise SweepError(
                    "The budget ran out before timing began.", "Give a larger --budget."
                ) from None
            if lost.route in (None, *(route_label(op, STOCK) for op in self._plan.ops)):
                raise SweepError(
                    f"A worker failed before timing began: {lost.reason}.",
                    "Check that `torch.linalg` works on this device.",
                ) from None
            raise
        return machine

    def identify(self, deadline: float) -> Machine:
        return self._ask_before_timing(deadline, "identify")

    def survey(self, deadline: float) -> Machine:
        crashed: dict[str, Unavailable] = {}
        faults: dict[str, Cell] = {}
        while True:
            try:
                avoided = {label: cell.problem.n for label, cell in faults.items()}
                machine = self._ask_before_timing(deadline, "survey", frozenset(crashed), avoided)
                break
            except WorkerLostError as lost:
                label = str(lost.route)
                if lost.problem is None or label in faults:
                    crashed[label] = Unavailable(FAILED, f"{lost.reason}")
                    continue
                # It may be sound at other sizes, so it gets one more chance.
                (name,) = (spec.name for spec in self._plan.specs() if spec.label == label)
                cell = Cell(lost.problem, name, "survey", status=FAILED, use=SENTINEL, note=lost.reason)
                faults[label] = replace(cell, seconds=round(lost.waited_s + NEW_WORKER_S, 2))
        unavailable = {**machine.unavailable, **crashed}
        kept = (
            replace(cell, machine=machine.id) for label, cell in faults.items() if label not in unavailable
        )
        self.adopt(replace(machine, unavailable=unavailable, faults=tuple(kept)))
        return self._machine

    def adopt(self, machine: Machine) -> None:
        self.end_process()  # it may have run the profiler, so it times nothing
        self._machine = machine

    def _why_not_tried(self, job: Job, route: str) -> str | None:
        if route in job.spared:
            return _SPARED
        is_torchs_magma = route == MAGMA and not self._plan.magma
        if is_torchs_magma and stock.on_machine(self._machine.fingerprint).loops_under_magma(job.problem):
            return _LOOPS
        return self._untrue_label(job, route)

    def _untrue_label(self, job: Job, route: str) -> str | None:
        """What the nearest traced shape ran, if that is not the library this route is named for."""
        problem = job.problem
        must_run = self._plan.routes_for(problem.op)[route].must_run
        traces = (
            libraries.traces_of(self._machine.traces, problem.op, problem.dtype, route) if must_run else []
        )
        ran = libraries.nearest(traces, problem).libraries if traces else libraries.NONE_KNOWN
        # MAGMA factors one small matrix on the CPU, so no kernel at all says nothing against it.
        if must_run in ran or ran == libraries.NONE_KNOWN:
            return None
        return f"runs {' and '.join(ran)} here, not {must_run}"

    def _measure_once(self, worker: Worker, job: Job, deadline: float) -> tuple[list[Cell], str | None]:
        before, cells, after = worker.ask("measure_and_watch", job, timeout=deadline - self.elapsed())
        disturbed = self._watch.disturbance(before, after)
        reference = max(before.reference_us, after.reference_us)
        return [
            replace(cell, reference_us=reference, disturbed=disturbed) if cell.status in TIMED else cell
            for cell in cells
        ], disturbed

    def _measure(self, job: Job, deadline: float) -> list[Cell]:
        worker = self._worker_for(job.history, deadline)
        began = self.elapsed()
        cells, disturbed = self._measure_once(worker, job, deadline)
        took = self.elapsed() - began
        # A disturbance that has just begun is often brief. A fault is never given a second chance.
        is_cheap = took < min(_RETRY_WITHIN_S, (deadline - self.elapsed()) / 2)
        if disturbed and self._was_calm and is_cheap and all(cell.status in TIMED for cell in cells):
            cells, disturbed = self._measure_once(worker, job, deadline)
        self._was_calm, self._blameless_losses = not disturbed, 0
        return [replace(cell, seconds=(self.elapsed() - began) / len(cells)) for cell in cells]

    def _may_be_hung(self, lost: WorkerLostError) -> bool:
        """When time runs out before patience does, a plug-in gets no benefit of the doubt."""
        is_plugged = any(spec.label == lost.route for spec in self._plan.plugged)
        return is_plugged and lost.problem is not None and lost.waited_s > 1 and not self._closed.is_set()

    def _after_loss(self, job: Job, lost: WorkerLostError) -> list[Cell]:
        """The cells that a lost worker settles. The other routes are timed again, in a new one."""
        blank, seconds = job.blank_cell(), lost.waited_s + NEW_WORKER_S
        for route in job.routes:
            if route_label(job.problem.op, route) == lost.route:
                return [replace(blank, route=route, status=FAILED, note=lost.reason, seconds=seconds)]
        if job.history in (PINNED, "fresh"):  # any other may itself be what fails
            self._blameless_losses += 1
            if self._blameless_losses >= MAX_BLAMELESS_LOSSES:
                raise RunnerLostError(f"its workers keep failing ({lost.reason})")
            if self._blameless_losses % 2:
                return []
        return [replace(blank, route=route, status=UNSUPPORTED, note=lost.reason) for route in job.routes]

    def run(self, job: Job, deadline: float) -> list[Cell]:
        cells = [
            replace(job.blank_cell(), route=route, status=UNSUPPORTED, note=note)
            for route in job.routes
            if (note := self._why_not_tried(job, route))
        ]
        was_killed = False
        while left := tuple(route for route in job.routes if route not in {cell.route for cell in cells}):
            if self.elapsed() >= deadline:
                # A crash is kept, for the table to avoid it, but not as a shape that was timed.
                cells = [replace(cell, use=SENTINEL) for cell in cells if cell.status == FAILED]
                break
            with self._using():
                try:
                    cells += self._measure(replace(job, routes=left), deadline)
                    break
                except WorkerLostError as lost:
                    self.end_process()
                    # The first kill from outside may be a node going down, and no fault of the route.
                    excused, was_killed = lost.killed and not was_killed, was_killed or lost.killed
                    if (not lost.timed_out or self._may_be_hung(lost)) and not excused:
                        cells += self._after_loss(replace(job, routes=left), lost)
        return [replace(cell, machine=self._machine.id, seconds=round(cell.seconds, 5)) for cell in cells]

    def end_process(self) -> None:
        if self._worker:
            self._worker.end()
        self._worker = None

    def close(self) -> None:
        self._closed.set()
        with self._in_use:
            self.end_process()
            self._pool.close()
