"""`autotune export`."""

from __future__ import annotations

import re
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from autotune.cli.printing import complain, print_or_write
from autotune.core.names import PREFERENCES
from autotune.errors import AutotuneError, UsageError
from autotune.export import cpp, preamble, python
from autotune.ops.registry import OPS
from autotune.storage import files, ownership, run_folder, table_file


class Format(StrEnum):
    cpp = "cpp"
    function = "function"
    python = "python"
    probe = "probe"
    schema = "schema"


_SHIPPED = {Format.probe: cpp.PROBE, Format.schema: table_file.SCHEMA}


def _source(path: Path, format: Format, namespace: str | None) -> str:
    table = table_file.load_table(path)
    if not table.entries:
        raise AutotuneError(f"{path} has no rules.", "Its notes say why: see `autotune show`.")
    if format == Format.function and any(len({*e.rules.values()}) > 1 for e in table.entries.values()):
        raise UsageError(
            f"The rules in {path} depend on the state.", "Give a patch.json, or take --format cpp."
        )
    if format != Format.python and (missing := preamble.routes_not_in_pytorch(table)):
        patchable = [
            op.name
            for op in OPS.values()
            if any(s.in_pytorch and s.name not in PREFERENCES for s in op.routes)
        ]
        complain(
            f"Warning: PyTorch has no routine for {', '.join(missing)}. For a patch, fit with --routes "
            f"pytorch, and with --ops from {', '.join(patchable)}."
        )
    with files.decoding(f"The evidence in {path}", "Make the table again with `autotune fit`."):
        if format != Format.python and (slower := preamble.slower_than_stock(table)):
            complain(
                f"Warning: this table is slower than stock PyTorch for {', '.join(slower)}. Patch with the "
                f"run's {run_folder.PATCH}, which has only rules that gain."
            )
        if format == Format.cpp:
            return cpp.render(table, namespace)
        return cpp.render_functions(table) if format == Format.function else python.render(table)


def export(
    format: Annotated[
        Format,
        typer.Option(
            case_sensitive=False,
            help="A C++ header, a short C++ function for each op and dtype, or a Python module. "
            "With no table: the C++ state probe, or the JSON Schema.",
        ),
    ],
    path: Annotated[
        Path | None, typer.Argument(metavar="TABLE", help="A patch.json, dispatch.json or thresholds.json.")
    ] = None,
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="By default stdout.")] = None,
    namespace: Annotated[
        str | None, typer.Option(metavar="NAME", help="The header's own namespace, inside autotune.")
    ] = None,
) -> None:
    """Write a table as C++ for a patch to PyTorch, or as Python."""
    if namespace is not None and not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]{0,79}", namespace):
        raise UsageError(f"--namespace is '{namespace:.40}'.", "Give letters, digits and underscores.")
    if out:
        ownership.check_named_file(out, "export", path)
    if format in _SHIPPED:
        text = _SHIPPED[format].read_text()
    elif path is None:
        raise UsageError(
            f"--format {format} needs a table.", "Give a run's patch.json, or another of its tables."
        )
    else:
        text = _source(path, format, namespace)
    print_or_write(text, out)
