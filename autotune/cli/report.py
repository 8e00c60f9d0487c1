"""`autotune report`."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from autotune import pipeline
from autotune.cli.printing import complain, print_or_write, stages
from autotune.errors import UsageError
from autotune.storage import run_folder


class Format(StrEnum):
    html = "html"
    markdown = "markdown"


def report(
    run: Annotated[str, typer.Argument(metavar="RUN", help="A run folder.")],
    format: Annotated[
        Format | None,
        typer.Option(
            case_sensitive=False,
            help="Markdown is for a pull request. By default html, unless --out ends in .md.",
        ),
    ] = None,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="By default RUN/report.html, or stdout for Markdown.")
    ] = None,
) -> None:
    """Write a run's report again."""
    source = pipeline.locate_source(run)
    if format is None:
        format = Format.markdown if out and out.suffix.lower() in (".md", ".markdown") else Format.html
    if out is None and format == Format.html:
        if not source.is_dir():
            raise UsageError(f"{run} is no run folder, so the report has no place.", "Give --out FILE.")
        out = source / run_folder.REPORT
    if out and (
        run_folder.is_named_as(out, set(run_folder.OWN_NAMES) - {run_folder.REPORT})
        or (out.exists() and out.samefile(source))
    ):
        raise UsageError(f"The report would replace {out}.", "Give --out a file of its own.")
    with stages() as announce:
        announce("fitting and drawing")
        text, warnings = pipeline.report(source, markdown=format == Format.markdown)
    for warning in warnings:
        complain(f"Warning: {warning}")
    print_or_write(text, out)
