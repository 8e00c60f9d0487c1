"""`autotune trace`. Stdout is the program's, so all that this says goes to stderr."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from autotune.cli import values
from autotune.cli.printing import complain
from autotune.errors import UsageError
from autotune.runtime import launch
from autotune.runtime import summary as summaries
from autotune.storage import files, workload_file


def _check_out(out: Path) -> None:
    """Before the program runs, so that no long run is wasted."""
    if out.is_dir():
        raise UsageError(f"{out} is a folder.", "Give --out the name of a file.")
    if out.is_file() and out.stat().st_size:
        with out.open("rb") as file:
            if not file.readline(200).strip().startswith(workload_file.encode([]).strip()):
                raise UsageError(f"{out} is no earlier trace, and would be lost.", "Choose another --out.")
    files.check_writable(out)


def trace(
    program: values.Program,
    out: Annotated[Path, typer.Option(metavar="FILE", help="The workload, as CSV.")],
    module: values.Module = False,
) -> None:
    """Record which problems a program calls and how often, for `sweep --workload`."""
    command = launch.command_for(program, module=module)
    _check_out(out)
    status, counts = launch.count(command, launch.Orders(tracing=True))
    items = summaries.workload(counts)[: workload_file.MAX_ROWS]
    if status and not items:
        complain(f"autotune: the program failed before any such call, so {out} was not written.")
        launch.exit_as(status)
    files.replace(out, workload_file.encode(items))
    complain(f"autotune: {sum(d.calls for d in items)} calls of {len(items)} problems are in {out}.")
    for line in (*summaries.left_out(counts), *summaries.hidden_waits(counts)):
        complain(line)
    if items:
        complain(
            f"To tune for them: {shlex.join(['autotune', 'sweep', '--gpu', '0', '--workload', str(out)])}"
        )
    launch.exit_as(status)
