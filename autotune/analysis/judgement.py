"""A finished table judged by any timings: what `autotune score` prints."""

from __future__ import annotations

from typing import Any

from autotune.analysis import eligibility, scoring
from autotune.analysis.options import FitOptions
from autotune.analysis.timings import Shape, routes_in, shapes_of
from autotune.core.measurements import Measurements
from autotune.core.names import STOCK
from autotune.core.table import Entry, Table
from autotune.errors import AutotuneError

MISSES_SHOWN = 10


def _entry_figures(entry: Entry, shapes: list[Shape], baseline: str | None) -> dict[str, Any]:
    if baseline is None and entry.evidence.get("baseline_is_stock", True):
        timed = routes_in(shapes)
        baseline = STOCK if STOCK in timed else entry.baseline
    # Out of range a table answers stock, for which a stand-in baseline cannot speak.
    covered = [shape for shape in shapes if shape.problem in entry.range]
    outcomes = scoring.judge(
        scoring.follow(entry), shapes if baseline else covered, entry.routes, baseline or entry.baseline
    )
    misses = sorted(
        (outcome for outcome in outcomes if outcome.regret > 1), key=lambda outcome: -outcome.regret
    )
    return {
        "op": entry.op,
        "dtype": entry.dtype,
        "baseline": baseline or entry.baseline,
        "out_of_range": len(shapes) - len(covered),
        "states": scoring.by_state(outcomes),
        "noise_floor": scoring.by_state(scoring.second_opinion(shapes, entry.routes)),
        "worst_misses": [
            {
                **o.shape.problem.values_by_name, "state": o.state,
                "chosen": o.route, "best": o.best_route, "regret": round(o.regret, 4),
            }
            for o in misses[:MISSES_SHOWN]
        ],
        "outcomes": outcomes,
    }  # fmt: skip


def score(table: Table, run: Measurements, options: FitOptions) -> dict[str, Any]:
    shapes = shapes_of(run.cells)
    options.check_against(shapes)
    shapes = [shape for shape in shapes if options.selects(shape.problem)]
    pairs = sorted({(shape.problem.op, shape.problem.dtype) for shape in shapes})
    allowed = eligibility.for_table(table, run.machines)
    entries = [
        _entry_figures(
            table.entries[pair],
            allowed.marked((s for s in shapes if s.problem.op_and_dtype == pair), table.entries[pair].routes),
            options.baseline,
        )
        for pair in pairs
        if pair in table.entries
    ]
    outcomes = [outcome for entry in entries for outcome in entry.pop("outcomes")]
    if not any(outcome.time for outcome in outcomes):
        offered = "; ".join(f"{e.op} {e.dtype} over {', '.join(e.routes)}" for e in table.entries.values())
        raise AutotuneError(
            "These timings have nothing that the table can be scored on.",
            f"The table has {offered or 'no rules'}. Check --ops, --dtypes and the routes' names.",
        )
    notes = [note for machine in run.machines for note in machine.notes]
    notes += [f"The table has no rules for {' '.join(pair)}." for pair in pairs if pair not in table.entries]
    return {
        "table": table.kind,
        "timings": sorted({machine.origin for machine in run.machines}),
        "states": scoring.by_state(outcomes),
        "entries": entries,
        "notes": list(dict.fromkeys(notes)),
    }
