"""Flag values as people type them."""

from __future__ import annotations

import contextlib
import re
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Annotated

import typer

from autotune.cli.printing import complain
from autotune.core.axes import SAME_AS_N
from autotune.core.names import ALL_OPS
from autotune.core.workload import WorkloadItem
from autotune.errors import UsageError
from autotune.ops import plugins
from autotune.ops.registry import OPS
from autotune.ops.route_spec import RouteSpec
from autotune.readers import workloads
from autotune.readers.vocabulary import dtype_named, op_named, plain

_SECONDS = {"": 1, "s": 1, "sec": 1, "m": 60, "min": 60, "h": 3600}

TablePath = Annotated[
    Path, typer.Argument(metavar="TABLE", help="A table's file, a run folder, h100, h200 or portable.")
]
Program = Annotated[
    list[str],
    typer.Argument(metavar="SCRIPT", help="A script or a command such as torchrun, and its arguments."),
]
Module = Annotated[bool, typer.Option("-m", help="SCRIPT names a module, as in `python -m`.")]
Json = Annotated[bool, typer.Option("--json", help="Print the figures as JSON.")]
FileOps = Annotated[
    list[str] | None,
    typer.Option(metavar="A,B", help="Select these ops, or name the op of a file that has none."),
]
FileDtypes = Annotated[
    list[str] | None,
    typer.Option(metavar="A,B", help="Select these dtypes, or name the dtype of a file that has none."),
]
Baseline = Annotated[
    str | None, typer.Option(metavar="ROUTE", help="Which of a file's routes is stock PyTorch.")
]
TableToUse = Annotated[
    str | None,
    typer.Option(
        "--table",
        metavar="TABLE",
        help="One table alone: a dispatch.json, its folder, h100, h200 or portable. By default all that fit.",
    ),
]
Force = Annotated[bool, typer.Option("--force", help="Take a table that was made on another machine.")]
Signs = Annotated[
    str,
    typer.Option(
        metavar="stock|any",
        help="With any, calls that return eigenvectors or singular vectors are rerouted too.",
    ),
]
NoLearn = Annotated[bool, typer.Option("--no-learn", help="Time no routes at a first call.")]
Plugins = Annotated[
    list[str] | None,
    typer.Option("--plugin", metavar="FILE", help="A Python file or module that has routes of your own."),
]


def plug_ins(values: list[str] | None) -> tuple[str, ...]:
    return tuple(dict.fromkeys(map(plugins.located, values or ())))


def plugged_routes(values: list[str] | None, device: str, ops: Sequence[str]) -> tuple[RouteSpec, ...]:
    """Of the installed plug-ins, and of those asked for, which must each have one for this sweep."""
    specs: list[RouteSpec] = []
    with contextlib.redirect_stdout(sys.stderr):
        for source in plug_ins(values):
            found = plugins.load(source)
            specs += found
            if not any(spec.device == device and spec.op in ops for spec in found):
                has = ", ".join(f"{spec.name} is for {spec.op} on {spec.device}" for spec in found)
                raise UsageError(
                    f"The plug-in {source} has no route for {' or '.join(ops)} on {device}.",
                    f"Check --ops, --gpu and --cpu: {has}." if has else "Register one with @autotune.route.",
                )
        specs += plugins.load_each(plugins.installed(), lambda text: complain(f"Note: {text}"))
    return tuple(specs)


def workload_items(path: Path | None, device: str) -> list[WorkloadItem]:
    found, notes = workloads.read(path, device) if path else ([], [])
    for note in notes:
        complain(f"Note: {note}")
    return found


def names(flag: str, values: list[str] | None, spell: Callable[[str], str] = plain) -> tuple[str, ...]:
    """Comma-separated, or the flag given several times."""
    found = [spell(name.strip()) for value in values or () for name in value.split(",") if name.strip()]
    if values and not found:
        raise UsageError(f"{flag} is empty.", "Give values separated by commas, or leave it out.")
    return tuple(dict.fromkeys(found))


def ops(values: list[str] | None) -> tuple[str, ...]:
    named = names("--ops", values, op_named)
    return tuple(dict.fromkeys(op for name in named for op in (OPS if name == ALL_OPS else [name])))


def dtypes(values: list[str] | None) -> tuple[str, ...]:
    return names("--dtypes", values, dtype_named)


def route(value: str | None) -> str | None:
    return plain(value) if value else None


def numbers(flag: str, values: list[str] | None) -> tuple[int, ...]:
    words = [word for name in names(flag, values, str) for word in name.split()]
    for word in words:
        if not re.fullmatch(r"[0-9]{1,12}", word):
            raise UsageError(
                f"{flag} has '{word:.40}', which is no whole number.", f"Write it as {flag} 8,32,128."
            )
    return tuple(sorted(set(map(int, words))))


def gpus(value: str | int) -> tuple[int, ...] | None:
    """None for all of them."""
    text = str(value).strip().lower()
    if text == "all":
        return None
    if not re.fullmatch(r"[0-9]{1,4}([, ]+[0-9]{1,4})*,?", text):
        raise UsageError(f"--gpu is '{text:.40}'.", "Write it as --gpu 0, --gpu 0,1 or --gpu all.")
    return numbers("--gpu", [text])


def right_hand_sides(values: list[str] | None) -> tuple[int, ...]:
    """Numbers, and the letter n."""
    words = [word for name in names("--nrhs", values) for word in name.split()]
    counts = numbers("--nrhs", [word for word in words if word != "n"])
    if 0 in counts:
        raise UsageError("--nrhs has the value 0.", "Give values from 1 up, or n.")
    return (*counts, *([SAME_AS_N] if "n" in words else []))


def seconds(text: str) -> float:
    """`90`, `90s`, `5m`, `1m30s`, `0.5h`."""
    part = r"([0-9]{1,9}(?:\.[0-9]+)?) ?(sec|min|s|m|h|$) ?"
    text = text.strip().lower()
    if not re.fullmatch(rf"(?:{part}){{1,3}}", text):
        raise UsageError(
            f"--budget is '{text:.40}', which is no length of time.", "Write it as 90s, 5m or 1h."
        )
    return sum(float(number) * _SECONDS[unit] for number, unit in re.findall(part, text))
