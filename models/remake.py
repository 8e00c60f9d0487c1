"""Fit every table in models/ again from the sweeps in data/: python models/remake.py"""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from autotune import pipeline
from autotune.analysis.options import FitOptions
from autotune.core.measurements import Measurements
from autotune.core.names import DTYPES, IN_PYTORCH, TABLE_KINDS
from autotune.fit.tables import table_alone
from autotune.ops.registry import OPS
from autotune.storage import files, table_file

HERE = Path(__file__).parent
EVERYTHING = FitOptions(ops=tuple(OPS), dtypes=DTYPES)
# It lacks the MAGMA preference on its largest shapes, which would mislead thresholds.json.
MORE_LU_SOLVE = str(HERE.parent / "data/more/h100-lu-solve.jsonl.gz")
# Batches of 2^24, which the H100's default sweeps did not reach.
MORE_LONG = str(HERE.parent / "data/more/h100-long.jsonl.gz")
# Today's cholesky_inverse routes. Those in h100-cholesky were quicker and less accurate.
MORE_CHOLESKY_INVERSE = str(HERE.parent / "data/more/h100-cholesky-inverse.jsonl.gz")
# For each table, what `autotune fit` is given.
SOURCES = {
    "h100/dispatch.json": (["h100", MORE_LU_SOLVE, MORE_LONG, MORE_CHOLESKY_INVERSE], EVERYTHING),
    "h100/thresholds.json": (["h100"], EVERYTHING),
    "h100-patch/dispatch.json": (["h100-lu"], FitOptions(routes=(IN_PYTORCH,))),
    **{f"h200/{kind}.json": (["h200"], FitOptions(ops=("inv", "lu_factor"))) for kind in TABLE_KINDS},
    **{f"h100-h200/{kind}.json": (["h100", "h200"], FitOptions()) for kind in TABLE_KINDS},
}


def _with_todays_cholesky_inverse(run: Measurements) -> Measurements:
    """The last source alone serves that op."""
    latest = run.machines[-1].id
    cells = (cell for cell in run.cells if cell.problem.op != "cholesky_inverse" or cell.machine == latest)
    return replace(run, cells=tuple(cells))


def table(name: str) -> bytes:
    sources, options = SOURCES[name]
    run, _ = pipeline.read_sources(sources, options)
    if sources[-1] == MORE_CHOLESKY_INVERSE:
        run = _with_todays_cholesky_inverse(run)
    return table_file.encode(table_alone(run, options, Path(name).stem))


if __name__ == "__main__":
    for name in SOURCES:
        files.replace(HERE / name, table(name))
        print(HERE / name)
