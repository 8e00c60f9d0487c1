"""The one place that joins the sweep, the fit and the report. Heavy libraries load only when needed."""

from __future__ import annotations

import io
import shlex
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from autotune import readers
from autotune.analysis import comparison, judgement
from autotune.analysis.options import FitOptions
from autotune.core import measurements, privacy
from autotune.core.measurements import IMPORTED, MEASURED, REPLAYED, Measurements
from autotune.core.names import PATCH, TABLE_KINDS
from autotune.core.table import Table
from autotune.core.workload import WorkloadItem
from autotune.errors import UsageError
from autotune.plan.plan import Plan
from autotune.runners.placement import Placement
from autotune.runners.replay import ReplayRunner
from autotune.storage import (
    files,
    lost_timings,
    measurements_file,
    ownership,
    run_folder,
    shipped,
    table_file,
)
from autotune.sweep import recording, resuming
from autotune.sweep.fleet import Fleet

if TYPE_CHECKING:
    from autotune.fit.tables import Fit

Announce = Callable[[str], None]


def locate_sources(name: str, ops: Sequence[str] = (), dtypes: Sequence[str] = ()) -> list[Path]:
    """A path as it is, or else the shipped sweeps of that name that have these ops and dtypes."""
    path, known = Path(name), shipped.sweeps()
    if name.lower() in known and not path.is_file() and not (path / run_folder.MEASUREMENTS).exists():
        return shipped.holding(name.lower(), ops, dtypes)
    if not path.exists():
        raise UsageError(
            f"There is no file or folder '{name}'.", f"Give a path, or one of {', '.join(known)}."
        )
    return [path]


def locate_source(name: str) -> Path:
    return locate_sources(name)[0]


def _fit(run: Measurements, options: FitOptions) -> Fit:
    from autotune.fit.tables import fit

    return fit(privacy.public_run(run), options.following(run))


def _write_results(fit: Fit, folder: Path, announce: Announce, *, with_timings: bool = False) -> Fit:
    """`with_timings`, the folder gets a copy of them, so that it stands alone."""
    import joblib

    from autotune.report import outline, render

    contents = {}
    if with_timings:
        contents[run_folder.MEASUREMENTS] = measurements_file.encode(replace(fit.run, plan=None))
    for kind, table in fit.tables.items():
        contents[f"{kind}.json"] = table_file.encode(lost_timings.with_count(table, fit.run))
    pickled = io.BytesIO()
    joblib.dump({(f.task.kind, f.entry.op, f.entry.dtype): f.tuned.model for f in fit.fitted}, pickled)
    contents[run_folder.MODEL] = pickled.getvalue()
    announce("writing the report")
    contents[run_folder.REPORT] = render.as_html(outline.build(fit)).encode(errors="replace")
    ownership.write_into(folder, contents, outdated=[run_folder.PATCH])
    return fit


def _fit_runs(runs: Mapping[Path, Measurements], folder: Path, announce: Announce) -> Fit:
    """Each in its own folder. Where those lie inside `folder`, it gets a joint table."""
    for own, run in runs.items():
        announce("fitting" if own == folder else f"fitting {own.name}")
        fit = _write_results(_fit(run, FitOptions()), own, announce)
    if folder in runs:
        return fit
    announce("fitting the joint table")
    joint = replace(measurements.merge(list(runs.values())), plan=None)
    return _write_results(_fit(joint, fit.options), folder, announce, with_timings=True)


def _fit_finished(runs: Mapping[Path, Measurements], folder: Path, warn: Announce) -> Fit:
    for own, run in runs.items():
        lost_timings.refuse(own, run)
    warn(f"The sweep in {folder} has finished, and is left as it is. For a new one, choose another --out.")
    if missing := [name for name in run_folder.FILES if not (folder / name).exists()]:
        warn(f"It lacks {' and '.join(missing)}. `autotune fit` makes all its files again, tables included.")
    return _fit(measurements.merge(list(runs.values())), FitOptions())


def sweep_live(
    plan: Plan,
    folder: Path,
    started: float,
    announce: Announce,
    workload: Sequence[WorkloadItem] = (),
    placement: Placement | None = None,
    warn: Announce = lambda text: None,
) -> Fit:
    """Resumes the sweep in `folder`, if there is one. By default on the plan's own device."""
    placement = placement or Placement((plan.gpu,))
    command = f"autotune sweep {placement.flags(plan.device)} {plan.flags()}".strip()
    with ownership.locked(folder), ExitStack() as mark:
        earlier = resuming.runs_in(folder, plan, workload, MEASURED)
        if not run_folder.is_finished(folder):
            ownership.check_for_a_sweep(folder)
        with placement.runners(plan, started, warn) as runners:
            # These load while the workers import torch, and so outside the fit's share of the budget.
            import autotune.report.outline  # noqa: F401

            fleet = Fleet(plan, runners, announce, warn)
            fleet.settle_in(folder, earlier)
            if run_folder.is_finished(folder):
                return _fit_finished(earlier, folder, warn)
            mark.enter_context(ownership.unfinished(folder))
            runs = fleet.record(command, workload, earlier)
        return _fit_runs(runs, folder, announce)


def read_recording(name: str, ops: Sequence[str] = (), dtypes: Sequence[str] = ()) -> Measurements:
    path, *others = locate_sources(name, ops, dtypes)
    if others:
        raise UsageError(
            f"These ops and dtypes were recorded in {1 + len(others)} sweeps, and a replay runs one.",
            f"Replay them apart, each with its --ops and --dtypes, or give those to `autotune fit {name}`.",
        )
    run = readers.read(path)
    if len(run.machines) != 1 or run.machines[0].origin == IMPORTED or run.plan is None:
        raise UsageError(f"{name} is not the record of one sweep.", "Use `autotune fit` for other timings.")
    return run


def sweep_replayed(
    plan: Plan,
    source: Measurements,
    name: str,
    folder: Path,
    announce: Announce,
    workload: Sequence[WorkloadItem] = (),
) -> Fit:
    runner = ReplayRunner(source, plan)
    command = f"autotune sweep --replay {shlex.quote(name)} {plan.flags()}".strip()
    with ownership.locked(folder):
        earlier = resuming.runs_in(folder, plan, workload, REPLAYED)
        if earlier and not set(privacy.public_run(earlier[folder]).cells) <= set(
            privacy.public_run(source).cells
        ):
            raise UsageError(f"{folder} holds the replay of another recording.", "Choose another --out.")
        if run_folder.is_finished(folder):
            return _fit_finished(earlier, folder, announce)
        ownership.check_for_a_sweep(folder)
        with ownership.unfinished(folder):
            path = folder / run_folder.MEASUREMENTS
            run = recording.record(
                plan, runner, path, command, announce, workload, starts_again=bool(earlier)
            )
            return _fit_runs({folder: run}, folder, announce)


def read_sources(
    names: Sequence[str], options: FitOptions, announce: Announce = lambda stage: None
) -> tuple[Measurements, list[Path]]:
    paths = [path for name in names for path in locate_sources(name, options.ops, options.dtypes)]
    # A sweep of several kinds has its joint file only when it has finished.
    paths = [
        own
        for p in paths
        for own in ((p / run_folder.UNFINISHED).exists() and run_folder.machine_folders(p)) or [p]
    ]
    # A source that is named twice counts once.
    sources = list({measurements_file.locate(path).resolve(): path for path in paths}.values())
    return measurements.merge(
        [
            readers.read(source, options.ops, options.dtypes, options.named_routes, announce)
            for source in sources
        ]
    ), sources


def fit_sources(names: Sequence[str], options: FitOptions, folder: Path, announce: Announce) -> Fit:
    announce("reading")
    run, sources = read_sources(names, options, announce)
    with ownership.locked(folder):
        copy = ownership.needs_copy(folder, sources, run)
        written = (name for name in run_folder.FILES if copy or name != run_folder.MEASUREMENTS)
        ownership.check_replaceable(folder, written)
        if not copy:
            lost_timings.refuse(folder, run)
        ownership.remove_drafts(folder)
        announce("fitting")
        return _write_results(_fit(run, options), folder, announce, with_timings=copy)


def _timings_for(source: str, tables: Collection[Table], options: FitOptions) -> Measurements:
    """To judge these tables."""
    entries = [entry for table in tables for entry in table.entries.values()]
    pairs = {(entry.op, entry.dtype) for entry in entries}
    routes = {
        *options.named_routes,
        *(route for entry in entries for route in (*entry.routes, entry.baseline)),
    }
    # A file that names no op or dtype can only mean the table's, if it has just one.
    ops, dtypes = (tuple({pair[axis] for pair in pairs}) for axis in (0, 1))
    ops, dtypes = options.ops or ops, options.dtypes or dtypes
    runs = [
        readers.read(
            path, options.ops or ops * (len(ops) == 1), options.dtypes or dtypes * (len(dtypes) == 1), routes
        )
        for path in locate_sources(source, ops, dtypes)
    ]
    return measurements.merge(runs)


def score(table_path: Path, source: str, options: FitOptions) -> dict[str, Any]:
    table = table_file.load_table(table_path)
    return judgement.score(table, _timings_for(source, [table], options), options)


def _tables_at(name: str, kinds: Sequence[str]) -> dict[str, Table]:
    """By kind: a table file, a folder's tables, or a card's shipped ones. None for a timings file."""
    path = Path(name)
    if not path.exists() and name.lower() in shipped.tables():
        path = shipped.tables()[name.lower()].parent
    present = (
        [path / f"{kind}.json" for kind in kinds] if path.is_dir() else [path] * (path.suffix == ".json")
    )
    tables = [table_file.load_table(each) for each in present if each == path or each.is_file()]
    return {table.kind: table for table in tables}


def compare(old: str, new: str) -> dict[str, Any]:
    """`new` supplies the timings. Where it has no tables, they are fitted here."""
    # A patch has few rules on purpose, so its regret counts only where OLD names it.
    before, after = _tables_at(old, TABLE_KINDS), _tables_at(new, (*TABLE_KINDS, PATCH))
    if not before:
        raise UsageError(f"There is no table at '{old}'.", "Give a run folder, or a .json table, as OLD.")
    is_table = Path(new).suffix == ".json" and Path(new).is_file()
    run = None
    if not is_table or Path(new).with_name(run_folder.MEASUREMENTS).is_file():
        run = _timings_for(
            str(Path(new).absolute().parent) if is_table else new, before.values(), FitOptions()
        )
    if run and not after:
        after = dict(_fit(run, FitOptions()).tables)
    if not (shared := [kind for kind in before if kind in after]):
        raise UsageError(
            f"OLD has a {' and a '.join(before)} table, and NEW a {' and a '.join(after)} table.",
            "Give two of one kind, or two run folders.",
        )
    return comparison.compare([(before[kind], after[kind]) for kind in shared], run)


def report(source: Path, *, markdown: bool, replaces_its_own: bool = False) -> tuple[str, list[str]]:
    """A run's report, and warnings about it. The fit is made again: it is seeded, and no pickle is read."""
    run = readers.read(source)
    if replaces_its_own:
        ownership.check_replaceable(source, [run_folder.REPORT])
        lost_timings.refuse(source, run)
    paths = [source / name for name in run_folder.TABLES]
    stored = {path.name: table_file.load_table(path) for path in paths if path.is_file()}
    options = next((table.fit_options for table in stored.values()), {})
    with files.decoding(f"The fit_options in {source}", "Run `autotune fit` on it again."):
        asked = FitOptions(**files.with_tuples(options))
    fit = _fit(run, asked)
    from autotune.report import outline, render
    from autotune.report.document import listed

    changed = [
        name
        for name, table in stored.items()
        if not table.has_rules_of(fit.tables.get(name.removesuffix(".json"), Table(PATCH, {})))
    ]
    warning = (
        f"The rules in {listed(changed)} are not those that the timings give now: they were edited, or made "
        "by another release. This report describes the new fit. `autotune fit` writes it, and "
        "`autotune score` judges the old."
    )
    warnings = [warning] if changed else []
    document = outline.build(fit, warnings)
    return (render.as_markdown if markdown else render.as_html)(document), warnings
