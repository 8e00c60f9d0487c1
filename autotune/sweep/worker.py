"""The process that touches the device for a sweep, or for the doctor."""

from __future__ import annotations

import gc
import os

from autotune.measurements import PINNED, Cell, Machine
from autotune.runtime import states
from autotune.sweep import histories, serving, survey
from autotune.sweep.bench import Bench
from autotune.sweep.plan import Plan
from autotune.sweep.runner import Job


class _Requests:
    """What a parent may ask for, by method name."""

    def __init__(self, slate: int) -> None:
        self._slate = slate
        self._bench: Bench

    def _announce(self, route: str | None) -> None:
        # A file and not a message: waking the parent would disturb the timing that follows.
        os.pwrite(self._slate, (route or "").encode().ljust(256), 0)

    def open(self, plan: Plan, history: str | None, skip: frozenset[str]) -> None:
        self._bench = bench = Bench(plan, self._announce)
        if history == PINNED:
            # Handles and streams move the state, so all are made before anything is pinned.
            for spec in plan.specs(without=skip):
                bench.load(spec.op, spec.name)
        elif history:
            histories.live_through(history, bench.device)
        gc.freeze()  # or a full collection of torch's objects lands inside some timing

    def survey(self, skip: frozenset[str]) -> Machine:
        return survey.survey(self._bench, skip)

    def measure(self, job: Job) -> list[Cell]:
        self._announce(None)
        return self._bench.measure(job)

    def live_through(self, history: str) -> None:
        histories.live_through(history, self._bench.device)

    def cure(self) -> str | None:
        """Why it failed, or None."""
        return states.cure(self._bench.plan.gpu)


if __name__ == "__main__":
    serving.main(_Requests)
