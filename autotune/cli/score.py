"""`autotune score`."""

from typing import Annotated, Any

import typer

from autotune import pipeline
from autotune.analysis.options import FitOptions
from autotune.cli import values
from autotune.cli.printing import print_grid, print_json, say
from autotune.core.measurements import REPLAYED
from autotune.report import figures
from autotune.report.document import TextTable, ratio
from autotune.storage.records import decode_problem


def _print_entry_details(entry: dict[str, Any]) -> None:
    name = f"{entry['op']} {entry['dtype']}"
    if entry["out_of_range"]:
        say(f"{name}: {entry['out_of_range']} shapes are outside the table's range, where it answers stock.")
    for state, scores in entry["states"].items():
        for key, what in (("untimed", "has no timing"), ("failed", "failed")):
            if scores[key]:
                say(f"{name}, {state}: not scored on {scores[key]} shapes where the chosen route {what}.")
    for state, floor in entry["noise_floor"].items():
        say(
            f"{name}, {state}: noise floor {ratio(floor.get('regret'), 3)}, p95 {ratio(floor.get('p95'))} "
            f"(one round's winners judged by the next, on {floor['shapes']} shapes)."
        )


def score(
    table: values.TablePath,
    source: Annotated[str, typer.Argument(metavar="SOURCE", help="A run folder or a timings file.")],
    baseline: values.Baseline = None,
    ops: values.FileOps = None,
    dtypes: values.FileDtypes = None,
    as_json: values.Json = False,
) -> None:
    """Say how much time a table's choices lose on any timings, and where."""
    result = pipeline.score(
        table, source, FitOptions((), values.route(baseline), values.ops(ops), values.dtypes(dtypes))
    )
    if as_json:
        print_json(result)
        return
    for note in ["These timings are replayed from a recorded sweep."] * (
        REPLAYED in result["timings"]
    ) + result["notes"]:
        say(f"Note: {note}")
    groups = [(f"{entry['op']} {entry['dtype']}", entry["states"]) for entry in result["entries"]]
    groups += [("all", result["states"])] if len(groups) > 1 else []
    rows = [
        (name, state, *figures.score_cells(scores))
        for name, states in groups
        for state, scores in states.items()
    ]
    print_grid(TextTable(("op", "state", *figures.SCORE_COLUMNS), rows))
    say(f"Gains are over {', '.join(dict.fromkeys(entry['baseline'] for entry in result['entries']))}.")
    for entry in result["entries"]:
        _print_entry_details(entry)
    misses = [
        (decode_problem({**m, "op": entry["op"], "dtype": entry["dtype"]}), m)
        for entry in result["entries"]
        for m in entry["worst_misses"]
    ]
    if misses:
        shapes = figures.ShapeColumns(problem for problem, _ in misses)
        rows = [
            (" ".join(p.op_and_dtype), *shapes.of(p), m["state"], m["chosen"], m["best"], ratio(m["regret"]))
            for p, m in misses
        ]
        say()
        say("The worst misses:")
        print_grid(TextTable(("op", *shapes.titles, "state", "chosen", "best", "cost"), rows))
