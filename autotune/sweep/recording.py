"""One sweep, from its runner to a complete measurements file."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from autotune import measurements_file
from autotune.measurements import Cell, Measurements
from autotune.sweep.plan import Plan
from autotune.sweep.planner import Planner
from autotune.sweep.runner import Runner
from autotune.workload import Demand


def record(
    plan: Plan,
    runner: Runner,
    path: Path,
    command: str,
    announce: Callable[[str], None],
    workload: Sequence[Demand] = (),
) -> Measurements:
    """Run the plan, appending each result to `path` as it comes."""
    cells: list[Cell] = []

    def keep(new: list[Cell]) -> None:
        measurements_file.append(path, new)
        cells.extend(new)

    announce("checking and tracing the routes")
    machine = replace(runner.survey(plan.budget_s - plan.fit_reserve_s), command=command)
    header = Measurements(
        (machine,), plan=plan.record, seed=plan.seed, search=plan.search, workload=tuple(workload)
    )
    measurements_file.create(path, header)
    Planner(plan, runner, machine, keep, announce, workload).run()
    return replace(header, cells=tuple(cells))
