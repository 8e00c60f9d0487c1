"""`autotune trace`. Stdout is the program's, so all that this says goes to stderr."""

import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

from autotune.bench import advice, savings
from autotune.cli import values
from autotune.cli.advice import Summary
from autotune.cli.printing import complain
from autotune.core.names import CPU, PORTABLE
from autotune.gpu import outside
from autotune.runtime import launch, selection, traced
from autotune.runtime import summary as summaries
from autotune.runtime.orders import Orders
from autotune.runtime.traced import Traced
from autotune.storage import ownership, shipped, workload_file


def _write(file: ownership.TraceFile, out: Path, run: launch.CountedRun, calls: Sequence[Traced]) -> Path:
    items = traced.workload(calls)[: workload_file.MAX_ROWS]
    if run.why_incomplete and (not items or out.is_file()):
        complain(f"{out} was not written. Remove that cause, and trace again.")
        launch.exit_as(run.status or 1)
    if run.status and not items:
        complain(f"autotune: the program failed before any such call, so {out} was not written.")
        launch.exit_as(run.status)
    written, in_file = file.write(workload_file.encode(items)), sum(item.calls for item in items)
    if written != out:
        complain(f"autotune: the program has written {out} itself, so that is left as it is.")
    complain(f"autotune: {in_file} calls of {len(items)} problems are in {written}.")
    if left_out := sum(each.calls for each in calls) - in_file:
        complain(f"autotune: {left_out} more calls are not, since the program has too many kinds of call.")
    return written


def _absent_card(table: str | None) -> str | None:
    """The card whose shipped table is named, on a machine without a GPU."""
    is_of_a_card = (
        table and table.lower() != PORTABLE and shipped.table_at(table) == shipped.tables().get(table.lower())
    )
    return table.lower() if table and is_of_a_card and not outside.cards() else None


def _advise(
    run: launch.CountedRun, calls: Sequence[Traced], chosen: selection.Selection, card: str | None
) -> None:
    places, devices = traced.by_place(calls), {each.device for each in chosen.candidates}
    if card:
        from autotune.bench import estimates

        timing_of = estimates.from_recordings(card, {each.line.op for each in calls})
        Summary(places, [], run.wall_s, card).print(advice.Adviser(timing_of, {CPU}, is_estimate=True))
        return
    checks = [each for each in traced.checks(run.calls, run.seconds) if each.line.device in devices]
    with savings.on_this_machine(chosen, complain) as timing_of:
        # Whoever has stopped a program, or seen it fail, does not want to wait for further timings.
        Summary(places, checks, run.wall_s).print(advice.Adviser(None if run.status else timing_of, devices))


def trace(
    program: values.Program,
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="Also write a workload, as CSV.")] = None,
    module: values.Module = False,
    table: values.TableToUse = None,
    force: values.Force = False,
) -> None:
    """Time a program's calls of torch.linalg, and say what could be saved and how."""
    command = launch.command_for(program, module=module)
    file = ownership.TraceFile(out) if out else None
    chosen = selection.select(table, force)
    run = launch.count(command, Orders(tracing=True, timing=True))
    calls = traced.longest_first(run.calls, run.seconds)
    if run.why_incomplete:
        complain(f"Error: some calls could not be counted. {run.why_incomplete}.")
    written = _write(file, out, run, calls) if file and out else None
    for line in summaries.hidden_waits(run.calls):
        complain(line)
    if any(map(advice.is_within_a_route, calls)):
        sweep = shlex.join(["autotune", "sweep", "--gpu", "0", "--workload", str(written or "calls.csv")])
        complain(f"To tune for them{', trace with --out calls.csv, and run' * (not written)}: {sweep}")
    if calls:
        _advise(run, calls, chosen, _absent_card(table))
    elif not (written or run.why_incomplete):
        complain("autotune: the program made no call of torch.linalg.")
    launch.exit_as(run.status or int(bool(run.why_incomplete)))
