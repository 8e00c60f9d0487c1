"""The command line: parses, calls, prints. Results go to stdout and progress to stderr."""

from __future__ import annotations

import errno
import io
import signal
import sys
from typing import Annotated

import typer

from autotune.cli import bench, compare, doctor, export, fit, report, run, score, show, sweep, trace
from autotune.cli.printing import complain, say
from autotune.errors import AutotuneError
from autotune.storage import files
from autotune.version import VERSION

app = typer.Typer(
    help="Time PyTorch's inverse, LU and Cholesky ops on your GPU, and write state-aware thresholds.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in (
    sweep.sweep,
    fit.fit,
    show.show,
    score.score,
    compare.compare,
    report.report,
    export.export,
    bench.bench,
    doctor.doctor,
):
    app.command()(command)
for launcher in (run.run, trace.trace):
    # From the script's name on, every word is the program's.
    app.command(context_settings={"allow_interspersed_args": False})(launcher)


def _print_version(is_asked: bool) -> None:
    if is_asked:
        say(f"autotune {VERSION}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    pass


def main() -> None:
    # Leave through the `finally` blocks, which end the workers.
    signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # a terminal without × or µ still gets its figures
    try:
        app(prog_name="autotune")
    except AutotuneError as error:
        complain(f"Error: {error}")
        sys.exit(error.exit_code)
    except OSError as error:
        also = ", also in TMPDIR" if error.errno in (errno.ENOSPC, errno.EDQUOT) else ""
        complain(f"Error: {error}. {files.next_step_after(error)}{also}.")
        sys.exit(1)
