"""Between the planner and the cards: whether a job is still needed, and whether there is time for it."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace

from autotune.core.measurements import DISTURBED_BECAUSE, TIMED, Cell, Machine
from autotune.core.names import STOCK
from autotune.plan.job import Job
from autotune.plan.plan import Plan
from autotune.runners.pool import RunnerPool
from autotune.runners.runner import Runner
from autotune.sweep.progress import MAX_CELLS, Progress
from autotune.sweep.quarantine import Quarantine

_WARN_AFTER = 10  # jobs in a row that one thing has disturbed
TORN_JOB_S = 20.0  # to finish the job that a kill cut short, even if it was the last


class Schedule:
    """A stage ends at a share of the time between `start` and the end of all timing."""

    def __init__(
        self,
        plan: Plan,
        runners: Mapping[str, Runner],
        machine: Machine,
        progress: Progress,
        warn: Callable[[str], None] = lambda warning: None,
        fits: int = 1,
    ) -> None:
        """`runners` are like cards, by name."""
        self.plan, self.machine, self._warn, self._fits = plan, machine, warn, fits
        self.progress, earlier = progress, progress.earlier
        self._latest: deque[str | None] = deque(maxlen=_WARN_AFTER)  # what disturbed each job
        self._warned: set[str] = set()
        self.pool = RunnerPool(runners, self._deliver, warn, earlier, self.progress.spent_s)
        self.is_calm = True  # whether the latest job was undisturbed
        self._quarantine = Quarantine(plan.budget_s * len(runners))
        self._quarantine.note([*machine.faults, *earlier])
        self.start_at(earlier)

    def start_at(self, earlier: Iterable[Cell]) -> None:
        """When the first of these cells was done, or else now."""
        self._start = min((cell.at_s for cell in earlier if cell.at_s), default=self.pool.elapsed())

    @property
    def _end(self) -> float:
        return self.plan.timing_ends_s(len(self.progress), self._fits)

    @property
    def length_s(self) -> float:
        return self._end - self._start

    def is_before(self, share: float) -> bool:
        return self.pool.elapsed() < self._start + share * self.length_s and len(self.progress) < MAX_CELLS

    def submit(self, job: Job, until: float, at_most_s: float = math.inf) -> bool:
        """False if the stage that ends at `until` has no time left. What is recorded needs none."""
        spared = (name for name in job.routes if name != STOCK and self._quarantine.spares(name, job.problem))
        job = replace(job, spared=tuple(spared))
        if (remainder := self.progress.meet(job)) is not None:
            for torn in remainder:
                self.pool.submit(torn, max(self._end, self.pool.elapsed() + TORN_JOB_S))
            return True
        if not self.is_before(until):
            return False
        self.pool.submit(self.progress.number(job), self._end, at_most_s)
        return True

    def _deliver(self, cells: list[Cell]) -> None:
        new = self.progress.add(cells)
        self._quarantine.note(new)
        self.is_calm = not any(cell.disturbed for cell in new)
        self._warn_of_lasting_disturbance(new)

    def _warn_of_lasting_disturbance(self, cells: list[Cell]) -> None:
        self._latest += [cell.disturbed for cell in cells if cell.status in TIMED][:1]
        for cause in DISTURBED_BECAUSE.keys() - self._warned:
            if self._latest.count(cause) == _WARN_AFTER:
                self._warned.add(cause)
                self._warn(
                    f"For the last {_WARN_AFTER} shapes {DISTURBED_BECAUSE[cause]}. Such timings are marked, "
                    "and taken again if it stops in time."
                )
