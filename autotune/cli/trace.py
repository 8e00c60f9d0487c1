"""`autotune trace`. Stdout is the program's, so all that this says goes to stderr."""

import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated

import typer

from autotune.bench import savings
from autotune.cli import values
from autotune.cli.printing import complain, print_grid
from autotune.core.names import CUDA
from autotune.errors import UsageError
from autotune.ops.registry import OPS
from autotune.report.document import TextTable
from autotune.runtime import launch, selection, traced
from autotune.runtime import summary as summaries
from autotune.runtime.tally import Line
from autotune.runtime.traced import Traced
from autotune.storage import files, workload_file

MAX_ROWS = savings.MAX_TIMED  # in the table


def _check_out(out: Path) -> None:
    """Before the program runs, so that no long run is wasted."""
    if out.is_dir():
        raise UsageError(f"{out} is a folder.", "Give --out the name of a file.")
    if out.is_file() and out.stat().st_size:
        with out.open("rb") as file:
            if not file.readline(200).strip().startswith(",".join(workload_file.FIRST_COLUMNS).encode()):
                raise UsageError(f"{out} is no earlier trace, and would be lost.", "Choose another --out.")
    files.check_writable(out)


def _saving_text(each: Traced, saved_s: Mapping[Line, float], devices: set[str], wall_s: float) -> str:
    line = each.line
    if line.op not in OPS:
        return "none: this op is not tuned"
    if line.reason:
        return f"none: {line.reason}"
    if line.device not in devices:
        return "none: no table for this GPU" if line.device == CUDA else "none: it ran on the CPU"
    if line not in saved_s:
        return "not timed"
    return f"{saved_s[line]:.3f} s ({saved_s[line] / wall_s:.1%})" + " with --signs any" * line.shows_signs


def _print_table(calls: Sequence[Traced], wall_s: float, chosen: selection.Selection | None) -> None:
    """Without a selection, nothing is timed."""
    shown, rest = calls[:MAX_ROWS], calls[MAX_ROWS:]
    devices = {each.device for each in chosen.candidates} if chosen else {each.line.device for each in shown}
    saved_s = savings.measure(shown, chosen, complain) if chosen else {}
    rows: list[Sequence[object]] = [
        (
            each.line.op,
            f"{each.line.dtype} {each.shapes}",
            each.calls,
            f"{each.seconds:.3f}",
            f"{each.seconds / wall_s:.1%}",
            _saving_text(each, saved_s, devices, wall_s),
        )
        for each in shown
    ]
    if rest:
        rest_s, label = sum(each.seconds for each in rest), f"{len(rest)} more kinds of call"
        rows.append(
            ("", label, sum(e.calls for e in rest), f"{rest_s:.3f}", f"{rest_s / wall_s:.1%}", "not timed")
        )
    columns = ("op", "shapes", "calls", "seconds", "share of the run", "expected saving")
    print_grid(TextTable(columns, rows), stderr=True)
    total_s = sum(each.seconds for each in calls)
    saving_s = sum(seconds for line, seconds in saved_s.items() if not line.shows_signs)
    with_any_s, needs_signs = sum(saved_s.values()), any(line.shows_signs for line in saved_s)
    complain(
        f"torch.linalg took {total_s:.2f} s of the run's {wall_s:.2f} s ({total_s / wall_s:.1%})."
        + f" `autotune run` is expected to save {saving_s:.2f} s ({saving_s / wall_s:.1%})." * bool(saved_s)
        + f" With --signs any it is {with_any_s:.2f} s ({with_any_s / wall_s:.1%})." * needs_signs
    )


def trace(
    program: values.Program,
    out: Annotated[Path, typer.Option(metavar="FILE", help="The workload, as CSV.")],
    module: values.Module = False,
    table: values.TableToUse = None,
    force: values.Force = False,
) -> None:
    """Time a program's calls of torch.linalg, say what could be saved, and write them as a workload."""
    command = launch.command_for(program, module=module)
    _check_out(out)
    chosen = selection.select(table, force)
    run = launch.count(command, launch.Orders(tracing=True, timing=True))
    calls = traced.longest_first(run.calls, run.seconds)
    items = traced.workload(calls)[: workload_file.MAX_ROWS]
    if run.status and not items:
        complain(f"autotune: the program failed before any such call, so {out} was not written.")
        launch.exit_as(run.status)
    files.replace(out, workload_file.encode(items))
    complain(f"autotune: {sum(d.calls for d in items)} calls of {len(items)} problems are in {out}.")
    for line in summaries.hidden_waits(run.calls):
        complain(line)
    if any(each.line.problem for each in calls):
        complain(
            f"To tune for them: {shlex.join(['autotune', 'sweep', '--gpu', '0', '--workload', str(out)])}"
        )
    if calls:
        _print_table(calls, run.wall_s, None if run.status else chosen)
    launch.exit_as(run.status)
