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
from autotune.ops.registry import OPS
from autotune.report.document import TextTable
from autotune.runtime import launch, selection, traced
from autotune.runtime import summary as summaries
from autotune.runtime.orders import Orders
from autotune.runtime.tally import TOO_MANY_KINDS, Line
from autotune.runtime.traced import Traced
from autotune.storage import ownership, workload_file

MAX_ROWS = savings.MAX_TIMED  # in the table


def _saving_text(each: Traced, saved_s: Mapping[Line, float], devices: set[str], wall_s: float) -> str:
    line = each.line
    if line.reason == TOO_MANY_KINDS:
        return "not timed"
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
    trace_file = ownership.TraceFile(out)
    chosen = selection.select(table, force)
    run = launch.count(command, Orders(tracing=True, timing=True))
    calls = traced.longest_first(run.calls, run.seconds)
    items = traced.workload(calls)[: workload_file.MAX_ROWS]
    if run.why_incomplete:
        complain(f"Error: some calls could not be counted. {run.why_incomplete}.")
    if run.why_incomplete and (not items or out.is_file()):
        complain(f"{out} was not written. Remove that cause, and trace again.")
        launch.exit_as(run.status or 1)
    if run.status and not items:
        complain(f"autotune: the program failed before any such call, so {out} was not written.")
        launch.exit_as(run.status)
    written, in_file = trace_file.write(workload_file.encode(items)), sum(item.calls for item in items)
    if written != out:
        complain(f"autotune: the program has written {out} itself, so that is left as it is.")
    complain(f"autotune: {in_file} calls of {len(items)} problems are in {written}.")
    if left_out := sum(each.calls for each in calls) - in_file:
        complain(f"autotune: {left_out} more calls are not, since the program has too many kinds of call.")
    for line in summaries.hidden_waits(run.calls):
        complain(line)
    if any(each.line.problem for each in calls):
        complain(
            f"To tune for them: {shlex.join(['autotune', 'sweep', '--gpu', '0', '--workload', str(written)])}"
        )
    if calls:
        _print_table(calls, run.wall_s, None if run.status else chosen)
    launch.exit_as(run.status or int(bool(run.why_incomplete)))
