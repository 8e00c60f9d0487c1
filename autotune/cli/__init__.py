"""The command line: parses, calls, prints. Results go to stdout and progress to stderr."""

from __future__ import annotations

import errno
import io
import signal
import sys
from collections.abc import Callable
from typing import Annotated

import typer

from autotune.cli import bench, cache, compare, doctor, export, fit, report, run, score, show, sweep, trace
from autotune.cli.printing import complain, say
from autotune.errors import AutotuneError
from autotune.storage import files
from autotune.version import VERSION

app = typer.Typer(
    help="Faster torch.linalg on an NVIDIA GPU, by rules that are fitted to timings.\n\n"
    "It times cuSOLVER, cuBLAS, MAGMA and its own kernels for inverses, solves, determinants, LU, Cholesky, "
    "QR, least squares, the SVD, eigenproblems and the exponential. It says from which batch MAGMA beats "
    "cuSOLVER, and runs your program on the fastest routes.",
    epilog="Examples: `autotune sweep` finds the thresholds of this GPU. `autotune run train.py` makes a "
    "program faster, and needs no sweep.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
_EXAMPLES: dict[Callable[..., None], str] = {
    sweep.sweep: "--ops cholesky,solve --budget 4m --out my_run",
    show.show: "h100",
    run.run: "--summary train.py --epochs 3",
    trace.trace: "train.py --epochs 1",
    bench.bench: "--gpu 0 --ops qr,svd --shapes 40",
    doctor.doctor: "--gpu 0",
    cache.cache: "--build --capability 9.0",
    fit.fit: "timings.csv --out my_run",
    report.report: "h100 --format markdown",
    export.export: "my_run/patch.json --format cpp",
    score.score: "h200 h100 --ops inv",
    compare.compare: "old_run new_run --max-regret 5%",
}
for command, example in _EXAMPLES.items():
    # From a script's name on, every word is the program's.
    settings = {"allow_interspersed_args": command not in (run.run, trace.trace)}
    app.command(epilog=f"Example: autotune {command.__name__} {example}", context_settings=settings)(command)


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
