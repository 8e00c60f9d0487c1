"""The tables from one set of measurements."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

from autotune.analysis.options import FitOptions
from autotune.core.measurements import NO_MAGMA, REPLAYED, Measurements
from autotune.core.names import DISPATCH, PATCH, TABLE_KINDS, THRESHOLDS, UPSTREAM
from autotune.core.notes import said_once
from autotune.core.table import NOT_TIMED, Table
from autotune.errors import AutotuneError
from autotune.fit import caveats, cliff_list, machines, newest_release, patch
from autotune.fit.entries import Fitted, fit_tasks
from autotune.fit.tasks import tasks_in
from autotune.ops.registry import caveats_of

REPLAY_NOTE = "This is a replay"  # how that note begins
_PURPOSE = {
    THRESHOLDS: "When to prefer MAGMA to cuSOLVER. Stock's own mix may beat both, so do not patch with it.",
    DISPATCH: "The fastest route for each shape. For speed.",
    PATCH: "A few rules over PyTorch's own routines, which beat stock on shapes that the fit never saw.",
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
    verdicts: tuple[patch.Verdict, ...] = ()  # for each op and dtype that a patch could serve
    cliffs: tuple[cliff_list.Finding, ...] = ()

    @property
    def selected(self) -> Measurements:
        """The run, without the ops and dtypes that the fit was asked to leave out."""
        return replace(self.run, cells=tuple(c for c in self.run.cells if self.options.selects(c.problem)))

    @property
    def recommended(self) -> list[Fitted]:
        """The entries of patch.json."""
        return [verdict.fitted for verdict in self.verdicts if not verdict.why_left_out]


def _machine_notes(run: Measurements) -> list[str]:
    notes: list[str] = []
    for machine in run.machines:
        notes += machine.notes
        if machine.origin == REPLAYED:
            notes.append(f"{REPLAY_NOTE} of timings recorded on {machine.name}. Nothing was timed here.")
        notes += [
            f"{NOT_TIMED.format(route)}{machine.name}: {why}."
            for route, why in machine.unavailable.items()
            if why != NO_MAGMA
        ]
    return list(dict.fromkeys([*notes, *caveats.on_faults(run)]))


def _fit_kinds(run: Measurements, options: FitOptions, kinds: Collection[str]) -> Fit:
    tasks, data_notes = tasks_in(run, options)
    if not tasks:
        raise AutotuneError(
            "There are no timings to fit.",
            "Check the source and the filters, or sweep with a larger --budget.",
        )
    relevant = (n for n in data_notes if isinstance(n, str) or n.table is None or n.table in kinds)
    notes = (*_machine_notes(run), *said_once(relevant))
    every = fit_tasks([task for task in tasks if task.kind in kinds], run)

    def of_kind(*wanted: str) -> tuple[Fitted, ...]:
        return tuple(fitted for fitted in every if fitted.task.kind in wanted)

    verdicts = patch.judge(of_kind(PATCH))
    entries = {kind: [fitted.entry for fitted in of_kind(kind)] for kind in TABLE_KINDS if kind in kinds}
    if recommended := [verdict.entry for verdict in verdicts if not verdict.why_left_out]:
        entries[PATCH] = recommended
    patched = [verdict.fitted for verdict in verdicts if not verdict.why_left_out]
    own_notes = {
        THRESHOLDS: [*filter(None, [caveats.on_histories(run)])],
        PATCH: [
            *newest_release.sentences(patched, run.machines),
            *caveats_of((f.entry.op, route) for f in patched for route in f.entry.chosen_routes),
        ],
    }
    tables = {
        kind: Table(
            kind=kind,
            entries={(entry.op, entry.dtype): entry for entry in own},
            machines=run.machines,
            notes=(_PURPOSE[kind], *own_notes.get(kind, ()), *notes),
            fit_options=options.record,
        )
        for kind, own in entries.items()
    }
    return Fit(run, options, of_kind(*TABLE_KINDS), tables, notes, {}, of_kind(UPSTREAM), verdicts)


def table_alone(run: Measurements, options: FitOptions, kind: str) -> Table:
    """Without the other tables, and the further fits that only the report needs."""
    return _fit_kinds(run, options, [kind]).tables[kind]


def fit(run: Measurements, options: FitOptions) -> Fit:
    fitted = _fit_kinds(run, options, (*_PURPOSE, UPSTREAM))
    costs = {(f.task.kind, f.task.op, f.task.dtype): machines.costs(f, run) for f in fitted.fitted}
    cliffs = cliff_list.findings([each.task for each in fitted.fitted], run.machines)
    return replace(fitted, machine_costs=costs, cliffs=cliffs)
