"""`autotune report`."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from autotune import pipeline
from autotune.cli.printing import complain, print_or_write, stages
from autotune.errors import UsageError
from autotune.storage import ownership, run_folder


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
    """Write the evidence for a run's tables, as HTML or as Markdown for a pull request."""
    source = pipeline.locate_source(run)
    if format is None:
        format = Format.markdown if out and out.suffix.lower() in (".md", ".markdown") else Format.html
    in_place = out is None and format == Format.html
    if in_place and not source.is_dir():
        raise UsageError(f"{run} is no run folder, so the report has no place.", "Give --out FILE.")
    if out:
        ownership.check_named_file(out, "report", source, may_be=run_folder.REPORT)
    with stages() as announce:
        announce("fitting and drawing")
        text, warnings = pipeline.report(
            source, markdown=format == Format.markdown, replaces_its_own=in_place
        )
    for warning in warnings:
        complain(f"Warning: {warning}")
    print_or_write(text, source / run_folder.REPORT if in_place else out)
