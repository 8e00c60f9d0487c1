"""The process that touches the device for a sweep, or for the doctor."""

from __future__ import annotations

import gc
from collections.abc import Mapping

from autotune.core.measurements import PINNED, Cell, Machine
from autotune.gpu import states
from autotune.measure import histories, survey
from autotune.measure.bench import Bench
from autotune.measure.conditions import Reading
from autotune.measure.reference_shape import ReferenceShape
from autotune.plan.job import Job
from autotune.plan.plan import Plan
from autotune.workers import heartbeat, serving


class _Requests:
    """What a parent may ask for, by method name."""

    def __init__(self, descriptor: int) -> None:
        self._heartbeat = descriptor
        self._bench: Bench
        self._reference: ReferenceShape | None = None
        self._plugged: set[str] = set()
        self._may_compile: set[str] = set()
        self._called: set[tuple[str, str | None]] = set()  # route and dtype

    def _announce(self, route: str | None) -> None:
        plan, problem = self._bench.plan, self._bench.problem
        patience = plan.patience_s(route in self._plugged, problem)
        if route and (call := (route, problem.dtype if problem else None)) not in self._called:
            self._called.add(call)  # a first call loads its code, and in the survey may compile it
            patience = max(2 * patience, plan.budget_s / 4 if route in self._may_compile else 0)
        heartbeat.write(self._heartbeat, heartbeat.Step(route, problem, patience))

    def open(self, plan: Plan, history: str | None, skip: frozenset[str]) -> None:
        self._bench = bench = Bench(plan, self._announce)
        self._plugged = {spec.label for spec in plan.plugged}
        if history == PINNED:
            # Handles and streams move the state, so all are made before anything is pinned.
            for spec in plan.specs(without=skip):
                bench.load(spec.op, spec.name)
        elif history:
            histories.apply_history(history, bench.device)
        gc.freeze()  # or a full collection of torch's objects lands inside some timing

    def identify(self) -> Machine:
        return survey.identify(self._bench)

    def survey(
        self, skip: frozenset[str], avoided: Mapping[str, int] | None = None, seeks_cliffs: bool = True
    ) -> Machine:
        self._may_compile = self._plugged - set(avoided or ())
        return survey.survey(self._bench, skip, avoided, seeks_cliffs)

    def measure(self, job: Job) -> list[Cell]:
        return self._bench.measure(job)

    def measure_and_watch(self, job: Job) -> tuple[Reading, list[Cell], Reading]:
        self._announce(None)
        self._reference = self._reference or ReferenceShape(self._bench)
        before, cells = self._reference.read(), self._bench.measure(job)
        self._announce(None)
        return before, cells, self._reference.read()

    def apply_history(self, history: str) -> None:
        histories.apply_history(history, self._bench.device)

    def cure(self) -> str | None:
        """Why it failed, or None."""
        return states.cure(self._bench.plan.gpu)


if __name__ == "__main__":
    serving.main(_Requests)
