"""Time and peak memory of `autotune fit` on a recorded sweep, and on ten times its rows.

python benchmarks/fit_scaling.py [SOURCE]

The larger input is simulated: each recorded shape is copied to nearby sizes. It serves only as a load.
"""

from __future__ import annotations

import os
import random
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

from autotune import readers
from autotune.core.measurements import Measurements
from autotune.pipeline import locate_source
from autotune.storage import measurements_file


def enlarged(run: Measurements, factor: int) -> Measurements:
    generator = random.Random(0)
    problems = sorted({cell.problem for cell in run.cells})
    cells = list(run.cells)
    for _ in range(factor - 1):
        moved = {
            p: replace(
                p,
                n=p.n + generator.randint(0, p.n // 8),
                batch=p.batch + generator.randint(1, 40 + p.batch // 2),
            )
            for p in problems
        }
        cells += [replace(cell, problem=moved[cell.problem]) for cell in run.cells]
    return replace(run, cells=tuple(cells))


def measure(run: Measurements) -> str:
    with tempfile.TemporaryDirectory() as folder:
        measurements_file.create(Path(folder) / measurements_file.NAME, run)
        command = [sys.executable, "-m", "autotune", "fit", folder, "--out", folder]
        started = time.monotonic()
        process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            sys.exit("autotune fit failed")
        seconds = time.monotonic() - started
    return f"{len(run.cells):,} rows: {seconds:.1f} s, largest process {usage.ru_maxrss / 1024:.0f} MB"


def main() -> None:
    run = readers.read(locate_source(sys.argv[1] if sys.argv[1:] else "h100"))
    print("recorded: ", measure(run), flush=True)
    print("simulated:", measure(enlarged(run, 10)))


if __name__ == "__main__":
    main()
