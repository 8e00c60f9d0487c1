"""Fit every table in models/ again from the sweeps in data/: python models/remake.py"""

from __future__ import annotations

import re
from dataclasses import replace
from pathlib import Path

from autotune import pipeline
from autotune.analysis.options import FitOptions
from autotune.core.measurements import Measurements
from autotune.core.table import Table
from autotune.fit.tables import table_alone
from autotune.ops import catalog
from autotune.storage import files, table_file

HERE = Path(__file__).parent
EVERYTHING = FitOptions(ops=tuple(catalog.OPS), dtypes=catalog.DTYPES)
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
    "h100-patch/dispatch.json": (["h100-lu"], FitOptions(routes=(catalog.IN_PYTORCH,))),
    **{f"h200/{kind}.json": (["h200"], FitOptions(ops=("inv", "lu_factor"))) for kind in catalog.KINDS},
    **{f"h100-h200/{kind}.json": (["h100", "h200"], FitOptions()) for kind in catalog.KINDS},
}


def _with_todays_cholesky_inverse(run: Measurements, options: FitOptions) -> Table:
    """The H100's dispatch.json. Its last source alone serves that op."""
    latest = run.machines[-1].id
    cells = (cell for cell in run.cells if cell.problem.op != "cholesky_inverse" or cell.machine == latest)
    fitted = table_alone(replace(run, cells=tuple(cells)), options, catalog.DISPATCH)
    # That source lacks the preferences, but thresholds.json has its rules from h100-cholesky.
    untrue = re.compile(r"cholesky_inverse .*: thresholds\.json has no rules")
    return replace(fitted, notes=tuple(note for note in fitted.notes if not untrue.match(note)))


def table(name: str) -> bytes:
    sources, options = SOURCES[name]
    run, _ = pipeline.read_sources(sources, options)
    if sources[-1] == MORE_CHOLESKY_INVERSE:
        return table_file.encode(_with_todays_cholesky_inverse(run, options))
    return table_file.encode(table_alone(run, options, Path(name).stem))


if __name__ == "__main__":
    for name in SOURCES:
        files.replace(HERE / name, table(name))
        print(HERE / name)
