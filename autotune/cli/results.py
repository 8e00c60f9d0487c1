"""How `sweep` and `fit` end: a short summary and the paths."""

from __future__ import annotations

import shlex
from dataclasses import asdict
from pathlib import Path
from typing import Any

from autotune.cli.printing import print_blocks, print_grid, print_json, say
from autotune.core.axes import COMMON_AXES, Value
from autotune.core.measurements import MEASURED
from autotune.core.names import DISPATCH, PATCH, THRESHOLDS
from autotune.core.problem import Problem
from autotune.core.table import fit_command
from autotune.fit import machines
from autotune.fit.tables import REPLAY_NOTE, Fit
from autotune.report import cliffs, evidence, figures, patch, savings, summary, thresholds, upstream
from autotune.report.document import listed
from autotune.storage import run_folder


def _problem_json(problem: Problem) -> dict[str, Value | None]:
    return problem.record | {axis.name: problem.get(axis) for axis in COMMON_AXES}


def _files(fit: Fit, folder: Path) -> list[Path]:
    """A finished run is left as it is, so it may lack some."""
    names = run_folder.OWN_NAMES if PATCH in fit.tables else run_folder.FILES
    return [folder / name for name in names if (folder / name).exists()]


def _as_json(fit: Fit, folder: Path) -> dict[str, Any]:
    return {
        "folder": str(folder),
        "files": list(map(str, _files(fit, folder))),
        "kinds": list(map(str, run_folder.machine_folders(folder))),
        "machines": [
            {"id": m.id, "origin": m.origin, "fingerprint": m.fingerprint} for m in fit.run.machines
        ],
        "advice": [thresholds.for_speed(fit.tables[DISPATCH]), *summary.advice(fit)],
        "notes": fit.notes,
        "entries": [
            {
                "table": f.task.kind,
                "op": f.entry.op,
                "dtype": f.entry.dtype,
                "baseline": f.entry.baseline,
                "rules": {state: len(rules) for state, rules in f.entry.rules.items()},
                **f.entry.evidence,
                "machine_costs": list(map(asdict, fit.machine_costs[f.task.kind, f.entry.op, f.entry.dtype])),
                "disagreements": [
                    vars(each) | {"problem": _problem_json(each.problem)}
                    for each in machines.disagreements(f)[1]
                ],
            }
            for f in fit.fitted
        ],
        "patch": patch.figures(fit),
        "cliffs": cliffs.figures(fit),
        "against_upstream": upstream.figures(fit),
        **({"workload": savings.figures(fit)} if fit.run.workload else {}),
    }


def _print_machines(fit: Fit) -> None:
    costs = evidence.machine_costs(fit)
    if not costs.rows:
        return
    say()
    say("What the joint rule costs each machine, against its own table:")
    print_grid(costs)
    for fitted in fit.fitted:
        shared, clashes = machines.disagreements(fitted)
        worst = f", at worst {clashes[0].regret:.2f}× at {clashes[0].problem}" if clashes else ""
        say(f"{evidence.title(fitted)}: they disagree on {len(clashes)} of {shared} shared shapes{worst}.")


def _print_evidence(fit: Fit) -> None:
    entries = figures.entries_of(table for kind, table in fit.tables.items() if kind != PATCH)
    grid = figures.evidence_grid(entries, "held_out")
    baselines = ", ".join(dict.fromkeys(fitted.entry.baseline for fitted in fit.fitted))
    shapes = "shapes that the fit never saw" if grid.rows else "the fitted shapes (too few to hold any out)"
    say(f"On {shapes}, with gains over {baselines}:")
    print_grid(grid if grid.rows else figures.evidence_grid(entries, "all_shapes"))
    _print_machines(fit)
    if fit.verdicts:
        say()
        say("Over the routines that PyTorch has, with few rules:")
        print_grid(patch.by_entry(fit.verdicts))
    if fit.cliffs:
        say()
        for line in cliffs.lines(fit):
            say(line)


def print_results(
    fit: Fit, folder: Path, *, as_json: bool, for_a_patch: tuple[str, str] | None = None
) -> None:
    """`for_a_patch` is a reason to sweep other ops, and the command for it."""
    if as_json:
        print_json(_as_json(fit, folder) | ({"for_a_patch": for_a_patch[1]} if for_a_patch else {}))
        return
    dispatch = fit.tables[DISPATCH]
    first = [note for note in fit.notes if note in dispatch.doubts or note.startswith(REPLAY_NOTE)]
    for note in first:
        say(note)
    print_blocks(thresholds.answer(fit.tables[THRESHOLDS], dispatch))
    if others := [*thresholds.by_op(fit.tables[THRESHOLDS])][1:]:
        say(f"For {listed(others)}: autotune show {shlex.quote(str(folder / run_folder.THRESHOLDS))}")
    say()
    for sentence in (*summary.advice(fit), *(f"Note: {note}" for note in fit.notes if note not in first)):
        say(sentence)
    say()
    _print_evidence(fit)
    if blocks := savings.blocks(fit):
        say()
        print_blocks(blocks)
    say()
    if thresholds.gains_speed(dispatch) and all(machine.origin == MEASURED for machine in fit.run.machines):
        say(f"To use it in a program: autotune run --table {shlex.quote(str(folder))} SCRIPT")
    if (for_export := folder / run_folder.PATCH) in _files(fit, folder):
        say(f"For the patch's header: autotune export {shlex.quote(str(for_export))} --format cpp")
    elif fit.recommended:
        say(f"To write patch.json: {fit_command([str(folder)], str(folder), fit.options.record)}")
    for path in _files(fit, folder):
        say(path)
    for own in run_folder.machine_folders(folder):
        say(f"For one kind of machine alone: {own}")
    if for_a_patch:
        say()
        say(f"{for_a_patch[0]} To get rules for a patch, sweep those:")
        say(for_a_patch[1])
