"""`autotune run`. Stdout is the program's, so all that this says goes to stderr."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Annotated

import typer

from autotune.bench import savings
from autotune.cli import values
from autotune.cli.printing import complain, print_grid
from autotune.core.names import NOW, STOCK
from autotune.report.document import TextTable
from autotune.runtime import launch, selection
from autotune.runtime import summary as summaries
from autotune.runtime.orders import DISABLE, Orders, is_disabled
from autotune.runtime.tally import FOR_ITS_SIGNS
from autotune.runtime.traced import Traced
from autotune.storage import shipped


def _say_what_any_signs_would_save(counted: launch.CountedRun, chosen: selection.Selection) -> None:
    held = [
        Traced(line, calls, math.inf) for line, calls in counted.calls.items() if line.reason == FOR_ITS_SIGNS
    ]
    if not held:
        return
    held.sort(key=lambda each: -each.calls * each.problem.largest_input)
    saved_s = savings.measure(held[: savings.MAX_TIMED], chosen, complain)
    saving_s = min(sum(saved_s), counted.wall_s)
    if saved_s:
        complain(
            f"With --signs any, the {sum(e.calls for e in held)} calls that return vectors are expected to "
            + (
                f"take {saving_s:.3f} s less, of the run's {counted.wall_s:.2f} s."
                if saving_s >= savings.LEAST_SAVING_S
                else "gain nothing."
            )
        )


def run(
    program: values.Program,
    module: values.Module = False,
    table: values.TableToUse = None,
    force: values.Force = False,
    summary: Annotated[
        bool, typer.Option("--summary", help="Say at the end which calls were rerouted, which not, and why.")
    ] = False,
    plugin: values.Plugins = None,
    ops: Annotated[list[str] | None, typer.Option(metavar="A,B", help="Reroute only these ops.")] = None,
    no_learn: values.NoLearn = False,
    signs: values.Signs = STOCK,
    errors: Annotated[
        str,
        typer.Option(
            metavar="now|deferred",
            help="With deferred, a call that waits only to check for an error goes on, and raises later.",
        ),
    ] = NOW,
) -> None:
    """Run an unchanged program, and its child processes, with torch.linalg on the fastest routes."""
    command = launch.command_for(program, module=module)
    any_signs, defers_errors = selection.accepts_any_signs(signs), selection.defers_errors(errors)
    if is_disabled():
        if summary:
            complain(f"autotune: {DISABLE} is set, so no call is rerouted.")
        launch.become(command, None)
    chosen = selection.select(table, force)
    for warning in chosen.warnings:
        complain(f"autotune: {warning}")
    orders = Orders(
        [each.source for each in chosen.candidates],
        force,
        chosen.warnings,
        summary,
        plugins=values.plug_ins(plugin),
        ops=selection.ops_named(values.ops(ops) or None),
        learn=not no_learn,
        named_table=table and str(shipped.table_at(table).absolute()),
        any_signs=any_signs,
        defers_errors=defers_errors,
    )
    if not summary:
        launch.become(command, orders)
    counted = launch.count(command, orders)
    counts = counted.calls
    rows = summaries.outcomes(counts)
    rerouted = sum(count for line, count in counts.items() if line.route)
    settings = ", and by ".join(summaries.settings(counts)) or "no table"
    complain(f"autotune: {rerouted} of {sum(row[2] for row in rows)} calls rerouted, by {settings}.")
    for executor in {line.executor for line in counts if line.executor}:
        complain(f"autotune: the program used {executor}.")
    if counted.why_incomplete:
        complain(f"autotune: other calls could not be counted. {counted.why_incomplete}.")
    if rows:
        print_grid(TextTable(("op", "outcome", "calls", "most often"), rows), stderr=True)
    if learnt := summaries.learning(counts, counted.seconds):
        complain(learnt)
    if not counted.status:
        _say_what_any_signs_would_save(
            counted, replace(chosen, plugins=tuple(orders.plugins), learn=orders.learn)
        )
    launch.exit_as(counted.status)
