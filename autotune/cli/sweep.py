"""`autotune sweep`."""

from __future__ import annotations

import shlex
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer

from autotune import pipeline
from autotune.cli import values
from autotune.cli.printing import complain, stages
from autotune.core.names import CPU, CUDA, DEFAULT_OP, DTYPES, IN_PYTORCH
from autotune.errors import SweepError, UsageError
from autotune.gpu import outside
from autotune.ops.registry import OPS
from autotune.plan.plan import Plan, covering
from autotune.readers import workloads
from autotune.runners.placement import Placement
from autotune.runners.replay import on_a_workload, recorded_choices
from autotune.storage import run_folder
from autotune.sweep import resuming

_INTERPRETER_START_S = 0.5  # spent before this module could look at a clock


def _listed(text: str) -> Any:
    return typer.Option(metavar="A,B", help=text, show_default=False)


def _warn(text: str) -> None:
    complain(f"Note: {text}")


def _replay_by_default(*, needs_live: bool) -> str | None:
    """With no device flag: the recording to replay, or None for GPU 0."""
    if outside.has_gpu():
        complain("Timing GPU 0. Give --gpu for another, or --replay h100 to time nothing.")
        return None
    if needs_live:
        raise SweepError(
            "There is no NVIDIA GPU here, and a replay cannot use --magma or --plugin.",
            "Leave them out, or give --cpu to time a plug-in on the CPU.",
        )
    complain("There is no NVIDIA GPU here, so this replays a sweep recorded on an H100. Nothing is timed.")
    return "h100"


def _for_a_patch(plan: Plan, device: str) -> tuple[str, str] | None:
    """After a sweep of one op in which PyTorch makes no choice: why it is of no use, and a better command."""
    if len(plan.ops) > 1 or not (others := OPS[plan.ops[0]].patch_through):
        return None
    return (
        f"PyTorch computes {plan.ops[0]} through {' and '.join(others)}.",
        f"autotune sweep {device} --ops {','.join(others)} --routes {IN_PYTORCH}",
    )


@contextmanager
def _saying_how_to_resume(folder: Path) -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        if run_folder.holds_timings(folder):
            complain(
                f"Stopped. The same command with --out {shlex.quote(str(folder))} resumes, and "
                "`autotune fit` can use what was timed."
            )
        raise typer.Exit(130) from None


def sweep(
    gpu: Annotated[
        str | None, typer.Option(metavar="N", help="Time this GPU, or several: 0,1 or all. By default 0.")
    ] = None,
    cpu: Annotated[bool, typer.Option("--cpu", help="Time LAPACK routes on the CPU.")] = False,
    replay: Annotated[
        str | None,
        typer.Option(metavar="NAME_OR_RUN", help="Time nothing: replay h100, h200 or a run folder."),
    ] = None,
    out: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR",
            help="The run folder. A stopped sweep resumes in it. By default a new one.",
        ),
    ] = None,
    budget: Annotated[
        str | None,
        typer.Option(metavar="TIME", help="For everything, start-up and fit included. By default 5m."),
    ] = None,
    ops: Annotated[
        list[str] | None, _listed(f"Of {', '.join(OPS)}, or all. By default {DEFAULT_OP}.")
    ] = None,
    dtypes: Annotated[list[str] | None, _listed(f"Of {', '.join(DTYPES)}. By default the first two.")] = None,
    sizes: Annotated[list[str] | None, _listed("Only these n.")] = None,
    batches: Annotated[list[str] | None, _listed("Only these batch sizes.")] = None,
    nrhs: Annotated[
        list[str] | None, _listed("For the solves, only these numbers of right-hand sides, or n.")
    ] = None,
    routes: Annotated[
        list[str] | None,
        _listed("Only these routes, and stock. `pytorch` names those that a patch can call."),
    ] = None,
    histories: Annotated[
        list[str] | None,
        _listed(
            "Run the whole grid under each of: fresh, created, used, destroyed, threads, allocated, "
            "handles:K."
        ),
    ] = None,
    magma: Annotated[
        Path | None, typer.Option(metavar="PATH", help="Your own libmagma, in place of the one in PyTorch.")
    ] = None,
    seed: Annotated[int, typer.Option(min=0, max=2**31, help="For the inputs, random shapes and folds.")] = 0,
    as_json: values.Json = False,
    workload: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Tune the calls of a trace or a torch.profiler output first."),
    ] = None,
    plugin: values.Plugins = None,
    ray: Annotated[
        str | None,
        typer.Option(metavar="ADDRESS", help="Time every GPU of this Ray cluster, or with --cpu every node."),
    ] = None,
) -> None:
    """Time the routes, say from which batch MAGMA beats cuSOLVER, and write the tables and a report.

    With no device flag it times GPU 0, or replays a recorded H100 sweep if there is no NVIDIA GPU.
    """
    started = time.monotonic() - _INTERPRETER_START_S
    if ray is not None and (replay is not None or (gpu is not None and values.gpus(gpu) is not None)):
        raise UsageError("With --ray, the cluster hands out its cards.", "Leave --gpu N and --replay out.")
    devices = (gpu is not None or (ray is not None and not cpu)) + cpu + (replay is not None)
    if devices > 1:
        raise UsageError("Say what to time.", "Give at most one of --gpu N, --cpu and --replay h100.")
    if not devices:
        replay = _replay_by_default(needs_live=bool(magma or plugin))
    if replay is not None and (magma or plugin):
        raise UsageError("A replay loads no library.", f"Leave {'--magma' if magma else '--plugin'} out.")
    placement = Placement((0,) if gpu is None else values.gpus(gpu), ray)
    given: dict[str, Any] = {
        "gpu": placement.gpus and placement.gpus[0],
        "ops": values.ops(ops),
        "dtypes": values.dtypes(dtypes),
        "sizes": values.numbers("--sizes", sizes),
        "batches": values.numbers("--batches", batches),
        "nrhs": values.right_hand_sides(nrhs),
        "routes": values.names("--routes", routes),
        "histories": values.names("--histories", histories),
        "magma": magma and str(magma.absolute()),
        "seed": seed,
        "workload": workload and str(workload),
    }
    choices = {name: value for name, value in given.items() if value}
    choices |= {} if budget is None else {"budget_s": values.seconds(budget)}
    if replay is None:
        timed_on = CPU if cpu else CUDA
        label = "ray" if ray else "cpu" if cpu else f"gpu{'-'.join(map(str, placement.gpus or ['s']))}"
        folder = run_folder.for_sweep(out, label)
        items = resuming.workload_for(folder, values.workload_items(workload, timed_on))
        choices |= covering(items, choices) if items else {}
        plan = Plan(
            device=timed_on,
            plugged=values.plugged_routes(plugin, timed_on, choices.get("ops", Plan.ops)),
            **choices,
        )
        with _saying_how_to_resume(folder), stages(started, plan.budget_s) as announce:
            fit = pipeline.sweep_live(plan, folder, started, announce, items, placement, _warn)
    else:
        folder = run_folder.for_sweep(out, "replay")
        asked = values.workload_items(workload, CUDA)
        narrowed: dict[str, Any] = {"pairs": ()} if given["ops"] or given["dtypes"] else {}
        choices |= covering(asked, {}) if asked and not narrowed else {}
        source = pipeline.read_recording(replay, choices.get("ops", ()), choices.get("dtypes", ()))
        plan = Plan(**(recorded_choices(source) | choices | narrowed))
        asked = asked if plan.device == CUDA else workloads.read(workload, plan.device)[0] if workload else []
        for note in on_a_workload(source, plan, asked):
            _warn(note)
        items = resuming.workload_for(folder, asked) or source.workload
        with stages() as announce:
            fit = pipeline.sweep_replayed(
                plan, source, replay, folder, lambda stage: announce(f"replay: {stage}"), items
            )
    from autotune.cli.results import print_results

    device = "--replay h100" if replay is not None else "--gpu 0" if cpu else placement.flags(CUDA)
    print_results(fit, folder, as_json=as_json, for_a_patch=_for_a_patch(plan, device))
