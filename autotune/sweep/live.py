"""A runner that really times, in worker processes."""

from __future__ import annotations

import time
from dataclasses import replace

from autotune import catalog, libraries
from autotune.errors import SweepError
from autotune.measurements import FAILED, UNSUPPORTED, Cell, Machine
from autotune.problem import STOCK
from autotune.sweep.plan import Plan
from autotune.sweep.processes import Nursery, Worker, WorkerLostError
from autotune.sweep.runner import Job

HUNG_AFTER_S = 120.0


class LiveRunner:
    def __init__(self, plan: Plan, started: float, workers: int) -> None:
        """`started` is the `time.monotonic` from which the budget runs; `workers`, how many to expect."""
        self._plan = plan
        self._started = started
        self._nursery = Nursery(workers)
        self._worker: Worker | None = None
        self._history: str | None = None
        self._machine = Machine("", {})
        self._nursery.start()

    def elapsed(self) -> float:
        return time.monotonic() - self._started

    def recorded(self, use: str) -> None:
        return None

    def _worker_for(self, history: str | None, deadline: float) -> Worker:
        if self._worker is None or history != self._history:
            self.end_process()
            self._worker, self._history = self._nursery.take(deadline - self.elapsed()), history
            skip = frozenset(self._machine.unavailable)
            self._worker.ask("open", self._plan, history, skip, timeout=deadline - self.elapsed())
        return self._worker

    def survey(self, deadline: float) -> Machine:
        crashed: dict[str, str] = {}
        while True:
            try:
                worker = self._worker_for(None, deadline)
                machine: Machine = worker.ask("survey", frozenset(crashed), timeout=deadline - self.elapsed())
                break
            except WorkerLostError as lost:
                if lost.timed_out:
                    raise SweepError(
                        "The budget ran out before timing began.", "Give a larger --budget."
                    ) from None
                if lost.route in (None, *(catalog.label(op, STOCK) for op in self._plan.ops), *crashed):
                    raise SweepError(
                        f"A worker failed before timing began: {lost.reason}.",
                        "Check that `torch.linalg` works on this device.",
                    ) from None
                crashed[str(lost.route)] = f"failed: {lost.reason}"
            finally:
                self.end_process()  # it has run the profiler, so it times nothing
        self._machine = replace(machine, unavailable={**machine.unavailable, **crashed})
        return self._machine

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

    def run(self, job: Job, deadline: float) -> list[Cell]:
        blank = job.blank_cell()
        cells = [
            replace(blank, route=route, status=UNSUPPORTED, note=note)
            for route in job.routes
            if (note := self._untrue_label(job, route))
        ]
        began = self.elapsed()
        while left := tuple(route for route in job.routes if route not in {cell.route for cell in cells}):
            try:
                worker = self._worker_for(job.history, deadline)
                began = self.elapsed()
                cells += worker.ask(
                    "measure", replace(job, routes=left), timeout=min(HUNG_AFTER_S, deadline - began)
                )
                break
            except WorkerLostError as lost:
                self.end_process()
                if lost.timed_out and self.elapsed() >= deadline:
                    return []
                # The others are timed again in a new process, with its history rebuilt.
                blamed = [name for name in left if catalog.label(job.problem.op, name) == lost.route] or left
                cells += [replace(blank, route=route, status=FAILED, note=lost.reason) for route in blamed]
        seconds = round((self.elapsed() - began) / max(len(cells), 1), 5)
        return [replace(cell, machine=self._machine.id, seconds=seconds) for cell in cells]

    def end_process(self) -> None:
        if self._worker:
            self._worker.end()
        self._worker = None

    def close(self) -> None:
        self.end_process()
        self._nursery.close()
