"""Both tables from one set of measurements."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import asdict, dataclass

from autotune.analysis.options import FitOptions
from autotune.core.measurements import NO_MAGMA, REPLAYED, Measurements
from autotune.core.names import DISPATCH, TABLE_KINDS, THRESHOLDS, UPSTREAM
from autotune.core.notes import said_once
from autotune.core.table import Table
from autotune.errors import AutotuneError
from autotune.fit import caveats, machines
from autotune.fit.entries import Fitted, fit_tasks
from autotune.fit.tasks import FitTask, tasks_in

_PURPOSE = {
    THRESHOLDS: "When to prefer MAGMA to cuSOLVER. For a PyTorch patch; stock's own mix may beat both.",
    DISPATCH: "The fastest route for each shape. For speed.",
}


@dataclass(frozen=True)
class Fit:
    run: Measurements
    options: FitOptions
    fitted: tuple[Fitted, ...]
    tables: Mapping[str, Table]
    notes: tuple[str, ...]
    machine_costs: Mapping[tuple[str, str, str], list[machines.Cost]]  # by kind, op and dtype
    against_upstream: tuple[Fitted, ...] = ()  # over just the routes of an upstream rule


def _machine_notes(run: Measurements) -> list[str]:
    notes: list[str] = []
    for machine in run.machines:
        notes += machine.notes
        if machine.origin == REPLAYED:
            notes.append(f"This is a replay of timings recorded on {machine.name}. Nothing was timed here.")
        notes += [
            f"{route} was not timed on {machine.name}: {why}."
            for route, why in machine.unavailable.items()
            if why != NO_MAGMA
        ]
    return list(dict.fromkeys([*notes, *caveats.on_faults(run)]))


def _fit_tables(
    run: Measurements, options: FitOptions, kinds: Collection[str] = TABLE_KINDS
) -> tuple[dict[str, Table], tuple[Fitted, ...], tuple[str, ...], list[FitTask]]:
    tasks, data_notes = tasks_in(run, options)
    if not tasks:
        raise AutotuneError(
            "There are no timings to fit.",
            "Check the source and the filters, or sweep with a larger --budget.",
        )
    relevant = (n for n in data_notes if isinstance(n, str) or n.table is None or n.table in kinds)
    notes = (*_machine_notes(run), *said_once(relevant))
    fitted = tuple(fit_tasks([task for task in tasks if task.kind in kinds], run))
    tables = {
        kind: Table(
            kind=kind,
            entries={(f.entry.op, f.entry.dtype): f.entry for f in fitted if f.task.kind == kind},
            machines=run.machines,
            notes=(purpose, *notes),
            fit_options=asdict(options),
        )
        for kind, purpose in _PURPOSE.items()
        if kind in kinds
    }
    return tables, fitted, notes, tasks


def table_alone(run: Measurements, options: FitOptions, kind: str) -> Table:
    """Without the other table, and the further fits that only the report needs."""
    return _fit_tables(run, options, [kind])[0][kind]


def fit(run: Measurements, options: FitOptions) -> Fit:
    tables, fitted, notes, tasks = _fit_tables(run, options)
    costs = {(f.task.kind, f.task.op, f.task.dtype): machines.costs(f, run) for f in fitted}
    against_upstream = tuple(fit_tasks([task for task in tasks if task.kind == UPSTREAM], run))
    return Fit(run, options, fitted, tables, notes, costs, against_upstream)
