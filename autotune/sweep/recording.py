"""From a planner's results to a measurements file."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from autotune.core.measurements import DISTURBED_BECAUSE, TIMED, Cell, Machine, Measurements
from autotune.core.workload import WorkloadItem
from autotune.plan.plan import Plan
from autotune.runners.runner import Runner
from autotune.storage import measurements_file
from autotune.sweep.planner import Planner
from autotune.sweep.schedule import Schedule

SURVEYING = "checking and tracing the routes"
_WARN_AFTER = 10  # jobs in a row that one thing has disturbed


def header(plan: Plan, machine: Machine, command: str, workload: Sequence[WorkloadItem]) -> Measurements:
    return Measurements(
        (replace(machine, command=command),),
        plan=plan.record,
        seed=plan.seed,
        search=plan.search,
        workload=tuple(workload),
    )


class Journal:
    """Appends each result to a run's file as it comes, and none twice."""

    def __init__(
        self,
        path: Path,
        header: Measurements,
        earlier: Measurements | None,
        warn: Callable[[str], None] = lambda text: None,
    ) -> None:
        """`earlier` is what the file holds, for a sweep that resumes."""
        run = replace(header, cells=earlier.cells if earlier else ())
        (measurements_file.make_appendable if earlier else measurements_file.create)(path, run)
        self._path, self._run, self._warn = path, run, warn
        self._cells = list(run.cells)
        self._earlier = {cell.identity for cell in run.cells}
        self._latest: deque[str | None] = deque(maxlen=_WARN_AFTER)
        self._warned: set[str] = set()

    @property
    def run(self) -> Measurements:
        return replace(self._run, cells=tuple(self._cells))

    def keep(self, cells: list[Cell]) -> None:
        new = [cell for cell in cells if cell.identity not in self._earlier]
        measurements_file.append(self._path, new)
        self._cells += new
        self._latest += [cell.disturbed for cell in new if cell.status in TIMED][:1]
        for cause in DISTURBED_BECAUSE.keys() - self._warned:
            if self._latest.count(cause) == _WARN_AFTER:
                self._warned.add(cause)
                self._warn(
                    f"For the last {_WARN_AFTER} shapes {DISTURBED_BECAUSE[cause]}. Such timings are marked, "
                    "and taken again if it stops in time."
                )


def record(
    plan: Plan,
    runner: Runner,
    path: Path,
    command: str,
    announce: Callable[[str], None],
    workload: Sequence[WorkloadItem] = (),
    earlier: Measurements | None = None,
) -> Measurements:
    """Run the plan from its start. That resumes a replay too, which gives the same cells every time."""
    announce(SURVEYING)
    machine = runner.survey(plan.timing_ends_s(0))
    journal = Journal(path, header(plan, machine, command, workload), earlier)
    Planner(Schedule(plan, {"": runner}, machine, journal.keep), announce, workload).run()
    return journal.run
