"""`autotune run` and `autotune trace`. Stdout is the program's, so all that they say goes to stderr."""

from __future__ import annotations

import shlex
from pathlib import Path
from typing import Annotated

import typer

from autotune import files, workload
from autotune.cli import values
from autotune.cli.printing import complain, print_grid
from autotune.errors import UsageError
from autotune.report.document import Grid
from autotune.runtime import launch, selection
from autotune.runtime import summary as summaries

# From the script's name on, every word is the program's.
SETTINGS = {"allow_interspersed_args": False}

Program = Annotated[
    list[str],
    typer.Argument(metavar="SCRIPT", help="A script or a command such as torchrun, and its arguments."),
]
Module = Annotated[bool, typer.Option("-m", help="SCRIPT names a module, as in `python -m`.")]


def run(
    program: Program,
    module: Module = False,
    table: values.TableToUse = None,
    force: values.Force = False,
    summary: Annotated[
        bool, typer.Option("--summary", help="Say at the end which calls were rerouted, which not, and why.")
    ] = False,
    plugin: values.Plugins = None,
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
    )
    if not summary:
        launch.become(command, orders)
    status, counts = launch.count(command, orders)
    rows = summaries.outcomes(counts)
    rerouted = sum(count for line, count in counts.items() if line.route)
    complain(
        f"autotune: {rerouted} of {sum(row[2] for row in rows)} calls rerouted, "
        f"by {' and '.join(orders.tables) or 'no table'}."
    )
    if rows:
        print_grid(Grid(("op", "outcome", "calls", "most often"), rows), stderr=True)
    launch.exit_as(status)


def _check_out(out: Path) -> None:
    """Before the program runs, so that no long run is wasted."""
    if out.is_dir():
        raise UsageError(f"{out} is a folder.", "Give --out the name of a file.")
    if out.is_file() and out.stat().st_size:
        with out.open("rb") as file:
            if file.readline(200).strip() != workload.encode([]).strip():
                raise UsageError(f"{out} is no earlier trace, and would be lost.", "Choose another --out.")
    files.check_writable(out)


def trace(
    program: Program,
    out: Annotated[Path, typer.Option(metavar="FILE", help="The workload, as CSV.")],
    module: Module = False,
) -> None:
    """Record which problems a program calls and how often, for `sweep --workload`."""
    command = launch.command_for(program, module=module)
    _check_out(out)
    status, counts = launch.count(command, launch.Orders(tracing=True))
    demands = summaries.demands(counts)[: workload.MOST_ROWS]
    if status and not demands:
        complain(f"autotune: the program failed before any such call, so {out} was not written.")
        launch.exit_as(status)
    files.replace(out, workload.encode(demands))
    complain(f"autotune: {sum(d.calls for d in demands)} calls of {len(demands)} problems are in {out}.")
    for line in (*summaries.left_out(counts), *summaries.hidden_waits(counts)):
        complain(line)
    if demands:
        complain(
            f"To tune for them: {shlex.join(['autotune', 'sweep', '--gpu', '0', '--workload', str(out)])}"
        )
    launch.exit_as(status)
