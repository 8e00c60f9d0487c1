"""`autotune bench`."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import typer

from autotune.bench import figures, manager, shapes
from autotune.cli import values
from autotune.cli.printing import print_grid, print_json, say, stages
from autotune.core.names import CPU, CUDA, DEFAULT_OP, STOCK
from autotune.errors import AutotuneError, UsageError
from autotune.ops.registry import FUNCTIONS, OPS
from autotune.plan.plan import Plan
from autotune.report.document import TextTable, microseconds, ratio
from autotune.runtime import selection
from autotune.storage.records import decode_problem

_TITLES = {
    shapes.SINGLE: f"{DEFAULT_OP}_ex and a wait",
    shapes.CHECKED: f"linalg.{DEFAULT_OP}",
    shapes.BACK_TO_BACK: f"{shapes.IN_A_ROW} calls back to back",
    shapes.WITH_BACKWARD: "forward and backward",
}


def _print_workload(rows: list[dict[str, Any]], peers: list[str]) -> None:
    cells = [
        (
            decode_problem(row),
            row["route"],
            *(microseconds(row["times_us"][shapes.SINGLE][name]) for name in ("stock", "enabled")),
            ratio(figures.settled_gain(row)),
            *(microseconds(row["peers_us"].get(name)) for name in peers),
        )
        for row in rows
    ]
    print_grid(
        TextTable(("problem", "route", "stock µs", "enabled µs", "gain", *(f"{p} µs" for p in peers)), cells)
    )


def _print_ops(by_op: Mapping[str, Any], when_small: Mapping[str, Any]) -> None:
    keys = "shapes", "rerouted", "confirmed_under_0.95"
    rows = [
        (
            op,
            ratio(g["gain"]),
            ratio(when_small.get(op, {}).get("gain")),
            *(g[key] for key in keys),
            ratio(g["worst"]),
            g["worst_at"] or "",
        )
        for op, g in by_op.items()
    ]
    titles = "op", "gain", "up to n 128", "shapes", "rerouted", "of those, under 0.95×", "worst", "at"
    print_grid(TextTable(titles, rows))
    if both := [
        f"{op} {ratio(g['with_backward']['gain'])}" for op, g in when_small.items() if g["with_backward"]
    ]:
        say(f"Forward and backward, up to n 128: {', '.join(both)}.")


def _print_peers(opening: str, peers: Mapping[str, Any], versions: Mapping[str, str]) -> None:
    for name, peer in peers.items():
        if peer["shapes"]:
            say(
                f"{opening} {name} {versions[name]}: {ratio(peer['gain'])}, "
                f"and ahead on {peer['ahead_on']} of {peer['shapes']} shapes."
            )


def _print_default_op(document: Mapping[str, Any]) -> None:
    found = document["figures"]
    say(f"The speed with the table on over stock's, as a geometric mean over {found['shapes']} shapes:")
    groups = [(_TITLES[mode], own) for mode, own in found["modes"].items()]
    groups[1:1] = [(f"  {name} ({own['shapes']})", own) for name, own in found["parts"].items()]
    rows = [
        (
            name,
            ratio(g["gain"]),
            g["confirmed_losses"],
            g["confirmed_under_0.9"],
            ratio(g["worst"]),
            g["worst_at"],
        )
        for name, g in groups
    ]
    print_grid(TextTable(("call", "gain", "losses", "under 0.9×", "worst", "at"), rows))
    say("A loss is one of over 3% that further timings confirm.")
    _print_peers("Over", found["peers"], document["peers"])
    floor = found["over_the_floor"]
    say(f"Stock takes {ratio(floor['stock'], 1)} the floor, and with the table {ratio(floor['enabled'], 1)}.")


def print_bench(document: Mapping[str, Any]) -> None:
    found, described = document["figures"], document["fingerprint"]
    machine = described.get("gpu", described["cpu"])
    say(f"{machine}, torch {described['torch']}, {', '.join(document['tables'])}")
    if document["shapes"]:
        _print_default_op(document)
    if document.get("other_ops") or document.get("functions"):
        say()
        _print_ops(found["ops"], found.get("ops_up_to_n_128", {}))
    for op, peers in found.get("peers_by_op", {}).items():
        _print_peers(f"{op} over", peers, document["peers"])
    if document.get("signs") == STOCK and any(
        OPS[row["op"]].has_free_order or OPS[row["op"]].returns_vectors for row in document["other_ops"]
    ):
        say("A call that returns eigenvectors or singular vectors stays on stock without --signs any.")
    if learnt := found.get("learning"):
        say(
            f"Learning {learnt['classes']} classes took {learnt['cost_s']:.2f} s, or "
            f"{learnt['total_s']:.2f} s with compiling and loading. It is no part of the times above."
        )
    if added := found["added_by_passing_on_us"]:
        costs = ", ".join(f"{op} {us:.1f} µs" for op, us in added.items())
        say(f"Passing a call on to stock adds at most: {costs}.")
    if document["workload"]:
        say()
        _print_workload(document["workload"], list(document["peers"]))
    for note in document["notes"]:
        say(f"Note: {note}")


def bench(
    gpu: Annotated[int | None, typer.Option(min=0, metavar="N", help="Time this GPU.")] = None,
    cpu: Annotated[bool, typer.Option("--cpu", help="Try it on the table of a sweep with --cpu.")] = False,
    table: values.TableToUse = None,
    force: values.Force = False,
    count: Annotated[
        int, typer.Option("--shapes", min=1, max=manager.MAX_SHAPES, help="How many to draw for each op.")
    ] = 120,
    workload: Annotated[Path | None, typer.Option(metavar="FILE", help="Time its problems too.")] = None,
    seed: Annotated[int, typer.Option(min=0, max=2**31, help="For the shapes and the inputs.")] = 0,
    as_json: values.Json = False,
    plugin: values.Plugins = None,
    ops: Annotated[
        list[str] | None,
        typer.Option(
            metavar="A,B", help=f"Draw shapes of these ops or functions, or all ops. By default {DEFAULT_OP}."
        ),
    ] = None,
    no_learn: values.NoLearn = False,
    signs: values.Signs = STOCK,
) -> None:
    """Time PyTorch's public calls with a table on, beside stock, CuPy, JAX and the floor."""
    if (gpu is not None) == cpu:
        raise UsageError("Say what to time.", "Give exactly one of --gpu N and --cpu.")
    named = values.ops(ops) or Plan.ops
    functions, own = [n for n in named if n in FUNCTIONS], tuple(n for n in named if n not in FUNCTIONS)
    plan = Plan(device=CPU if cpu else CUDA, gpu=gpu or 0, seed=seed, ops=own)
    any_signs = selection.accepts_any_signs(signs)
    items = values.workload_items(workload, plan.device)
    chosen = replace(
        selection.select(table, force),
        plugins=values.plug_ins(plugin),
        learn=not no_learn,
        any_signs=any_signs,
    )
    if not any(each.device == plan.device for each in chosen.candidates):
        hint = "Give --table the folder of a sweep with --cpu." if cpu else " ".join(chosen.warnings)
        raise AutotuneError("There is no table to time on this device.", hint or selection.HOW_TO_MAKE_ONE)
    with stages() as announce:
        document = manager.run(plan, chosen, count, items, announce, functions)
    (print_json if as_json else print_bench)(document)
