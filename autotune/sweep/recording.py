"""The header of a run, and a whole sweep on one runner."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from autotune.core.measurements import Machine, Measurements
from autotune.core.workload import WorkloadItem
from autotune.plan.plan import Plan
from autotune.runners.runner import Runner
from autotune.sweep.planner import Planner
from autotune.sweep.progress import Progress
from autotune.sweep.schedule import Schedule

SURVEYING = "checking and tracing the routes"


def header(plan: Plan, machine: Machine, command: str, workload: Sequence[WorkloadItem]) -> Measurements:
    return Measurements(
        (replace(machine, command=command),),
        plan=plan.record,
        seed=plan.seed,
        search=plan.search,
        workload=tuple(workload),
    )


def record(
    plan: Plan,
    runner: Runner,
    path: Path,
    command: str,
    announce: Callable[[str], None],
    workload: Sequence[WorkloadItem] = (),
    starts_again: bool = False,
) -> Measurements:
    """Run the plan from its start. A replay that was stopped starts again, since it gives the same cells."""
    announce(SURVEYING)
    machine = runner.survey(plan.timing_ends_s(0))
    progress = Progress(path, header(plan, machine, command, workload), () if starts_again else None)
    Planner(Schedule(plan, {"": runner}, machine, progress), announce, workload).run()
    return progress.run
