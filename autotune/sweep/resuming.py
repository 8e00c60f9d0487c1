"""Whether the sweep in a folder is the one that is being asked for again."""

from __future__ import annotations

import json
import re
import shlex
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from autotune.core import privacy
from autotune.core.fingerprint import changes
from autotune.core.measurements import Machine, Measurements
from autotune.core.workload import WorkloadItem
from autotune.errors import SweepError, UsageError
from autotune.plan.plan import Plan
from autotune.storage import measurements_file, run_folder

# The card is known by its fingerprint, and the workload by its rows.
_MAY_DIFFER = ("gpu", "workload", "pairs")


def _shown(value: Any) -> str:
    return ",".join(sorted(map(str, value))) or "not given" if isinstance(value, list) else str(value)


def _differences(
    run: Measurements, plan: Plan, workload: Sequence[WorkloadItem], ignored: Collection[str]
) -> Iterator[str]:
    recorded = privacy.public_plan(run.plan or {})
    for key, value in json.loads(json.dumps(privacy.public_plan(plan.record))).items():
        earlier, asked = _shown(recorded.get(key, value)), _shown(value)
        if key not in ignored and recorded.get(key) != value and earlier != asked:
            yield f"{key.removesuffix('_s').replace('_', '-')} was {earlier}, and is now {asked}"
    before, now = ({(d.problem, d.calls, d.part_of) for d in each} for each in (run.workload, workload))
    if before != now:
        yield "the workload's rows differ"


def workload_for(folder: Path, asked: Sequence[WorkloadItem]) -> Sequence[WorkloadItem]:
    """The one that the folder's sweep has stored, unless another is asked for."""
    if asked or not run_folder.holds_timings(folder):
        return asked
    return measurements_file.read(next(iter(run_folder.machine_folders(folder)), folder)).workload


def _command_to_resume(run: Measurements, folder: Path) -> str:
    """Without --workload, whose file may have changed, or may now be read otherwise."""
    command = re.sub(r" --workload (?:'[^']*'|\"[^\"]*\"|\S)+", "", run.machines[0].command)
    return f"{command} --out {shlex.quote(str(folder))}"


def runs_in(
    folder: Path, plan: Plan, workload: Sequence[WorkloadItem], origin: str
) -> dict[Path, Measurements]:
    """By folder: none, the folder's own, or one for each kind of machine. Refuses any other sweep."""
    if not run_folder.holds_timings(folder):
        return {}
    runs = {path: measurements_file.read(path) for path in run_folder.machine_folders(folder) or [folder]}
    ignored = _MAY_DIFFER if run_folder.is_finished(folder) else (*_MAY_DIFFER, "budget_s")
    for run in runs.values():
        if run.plan is None or [machine.origin for machine in run.machines] != [origin]:
            raise UsageError(
                f"{folder} already holds other timings, and a sweep overwrites nothing.",
                "Choose another --out.",
            )
        if differences := list(_differences(run, plan, workload, ignored)):
            raise UsageError(
                f"{folder} holds another sweep, and a sweep overwrites nothing: {'; '.join(differences)}.",
                f"Choose another --out, or resume it with `{_command_to_resume(run, folder)}`.",
            )
    return runs


def check_machine(folder: Path, recorded: Machine, here: Collection[Machine]) -> None:
    nearest = min((changes(recorded.fingerprint, machine.fingerprint) for machine in here), key=len)
    if nearest:
        raise SweepError(
            f"The sweep in {folder} ran on another machine or software: {'; '.join(nearest)}.",
            "Resume it there, or choose another --out. `autotune fit` can use what it has timed.",
        )


def machine_to_go_on_with(recorded: Machine, surveyed: Machine) -> Machine:
    """As recorded, so that the plan stays the same. The new survey adds its failures and its traces."""
    traced = {(trace.problem, trace.route) for trace in recorded.traces}
    return replace(
        recorded,
        unavailable={**surveyed.unavailable, **recorded.unavailable},
        traces=(*recorded.traces, *(t for t in surveyed.traces if (t.problem, t.route) not in traced)),
        kernels={**surveyed.kernels, **recorded.kernels},
    )
