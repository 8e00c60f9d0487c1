"""`autotune fit`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from autotune import pipeline
from autotune.analysis.options import FitOptions
from autotune.cli import values
from autotune.cli.printing import stages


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
    max_rules: Annotated[
        int | None,
        typer.Option(min=1, metavar="N", help="At most this many rules for each op, dtype and state."),
    ] = None,
) -> None:
    """Fit tables to a run, or to timings in CSV, Markdown or JSON. Several sources give one rule for all."""
    options = FitOptions(
        values.names("--routes", routes),
        values.route(baseline),
        values.ops(ops),
        values.dtypes(dtypes),
        max_rules,
    )
    with stages() as announce:
        fitted = pipeline.fit_sources(sources, options, out, announce)
    from autotune.cli.results import print_results

    print_results(fitted, out, as_json=as_json)
