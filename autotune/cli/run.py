"""`autotune run`. Stdout is the program's, so all that this says goes to stderr."""

from __future__ import annotations

from typing import Annotated

import typer

from autotune.cli import values
from autotune.cli.printing import complain, print_grid
from autotune.report.document import TextTable
from autotune.runtime import launch, selection
from autotune.runtime import summary as summaries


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
) -> None:
    """Run an unchanged program with a table on, in its child processes too."""
    command = launch.command_for(program, module=module)
    chosen = selection.select(table, force)
    for warning in chosen.warnings:
        complain(f"autotune: {warning}")
    orders = launch.Orders(
        [each.source for each in chosen.candidates],
        force,
        chosen.warnings,
        summary,
        plugins=values.plug_ins(plugin),
        ops=selection.ops_named(values.ops(ops) or None),
        learn=not no_learn,
        is_named=chosen.is_named,
    )
    if not summary:
        launch.become(command, orders)
    counted = launch.count(command, orders)
    counts = counted.calls
    rows = summaries.outcomes(counts)
    rerouted = sum(count for line, count in counts.items() if line.route)
    complain(
        f"autotune: {rerouted} of {sum(row[2] for row in rows)} calls rerouted, "
        f"by {' and '.join(orders.tables) or 'no table'}."
    )
    if rows:
        print_grid(TextTable(("op", "outcome", "calls", "most often"), rows), stderr=True)
    if learnt := summaries.learning(counts, counted.seconds):
        complain(learnt)
    launch.exit_as(counted.status)
