"""`autotune fit` and `autotune report`."""

from __future__ import annotations

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from autotune import pipeline, run_folder
from autotune.cli import values
from autotune.cli.printing import complain, print_or_write, stages
from autotune.errors import UsageError
from autotune.fit.options import FitOptions


class Format(StrEnum):
    html = "html"
    markdown = "markdown"


def fit(
    sources: Annotated[list[str], typer.Argument(metavar="SOURCE...", help="Run folders or timings files.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where the tables and the report go.")],
    routes: Annotated[
        list[str] | None,
        typer.Option(
            metavar="A,B", help="Choose among these routes only. `pytorch` names those that a patch can call."
        ),
    ] = None,
    baseline: values.Baseline = None,
    ops: values.FileOps = None,
    dtypes: values.FileDtypes = None,
    as_json: values.Json = False,
) -> None:
    """Fit tables to timings that exist. Several sources give one rule for all."""
    options = FitOptions(
        values.names("--routes", routes), values.route(baseline), values.ops(ops), values.dtypes(dtypes)
    )
    with stages() as announce:
        fitted = pipeline.fit_sources(sources, options, out, announce)
    from autotune.cli.results import print_results

    print_results(fitted, out, as_json=as_json)


def report(
    run: Annotated[str, typer.Argument(metavar="RUN", help="A run folder.")],
    format: Annotated[
        Format, typer.Option(case_sensitive=False, help="Markdown is for a pull request.")
    ] = Format.html,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="By default RUN/report.html, or stdout for Markdown.")
    ] = None,
) -> None:
    """Write a run's report again."""
    source = pipeline.locate_source(run)
    if out is None and format == Format.html:
        if not source.is_dir():
            raise UsageError(f"{run} is no run folder, so the report has no place.", "Give --out FILE.")
        out = source / run_folder.REPORT
    if out and (
        run_folder.is_named_as(out, set(run_folder.FILES) - {run_folder.REPORT})
        or (out.exists() and out.samefile(source))
    ):
        raise UsageError(f"The report would replace {out}.", "Give --out a file of its own.")
    with stages() as announce:
        announce("fitting and drawing")
        text, warnings = pipeline.report(source, markdown=format == Format.markdown)
    for warning in warnings:
        complain(f"Warning: {warning}")
    print_or_write(text, out)
