"""Fit the tables in models/ again from the sweeps in data/: python models/remake.py [h100/dispatch.json]"""

from __future__ import annotations

import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from autotune import pipeline
from autotune.analysis.options import FitOptions
from autotune.core.measurements import Measurements
from autotune.core.names import DTYPES, IN_PYTORCH, PORTABLE, TABLE_KINDS
from autotune.fit.portable import portable_table
from autotune.fit.tables import table_alone
from autotune.ops.registry import OPS
from autotune.storage import files, table_file

HERE = Path(__file__).parent
EVERYTHING = FitOptions(ops=tuple(OPS), dtypes=DTYPES)
ON_THE_H200 = FitOptions(ops=("inv", "lu_factor", "cholesky", "cholesky_inverse"))
# It lacks the MAGMA preference on its largest shapes, which would mislead thresholds.json.
MORE_LU_SOLVE = str(HERE.parent / "data/more/h100-lu-solve.jsonl.gz")
# Batches of 2^24, which the H100's default sweeps did not reach.
MORE_LONG = str(HERE.parent / "data/more/h100-long.jsonl.gz")
# Today's cholesky_inverse routes. Those in h100-cholesky were quicker and less accurate.
MORE_CHOLESKY_INVERSE = str(HERE.parent / "data/more/h100-cholesky-inverse.jsonl.gz")
H100 = ["h100", MORE_LU_SOLVE, MORE_LONG, MORE_CHOLESKY_INVERSE]
# For each table, its sources and what `autotune fit` is given.
SOURCES = {
    f"{PORTABLE}/dispatch.json": (["h200", *H100], EVERYTHING),
    "h100/dispatch.json": (H100, EVERYTHING),
    "h100/thresholds.json": (["h100"], EVERYTHING),
    "h100-patch/dispatch.json": (["h100-lu"], FitOptions(routes=(IN_PYTORCH,))),
    **{f"h200/{kind}.json": (["h200"], ON_THE_H200) for kind in TABLE_KINDS},
    **{f"h100-h200/{kind}.json": (["h100", "h200"], FitOptions()) for kind in TABLE_KINDS},
}


def timings(sources: Sequence[str], options: FitOptions) -> Measurements:
    """Where today's cholesky_inverse is the last source, that alone serves the op on the H100."""
    run, _ = pipeline.read_sources(sources, options)
    if sources[-1] != MORE_CHOLESKY_INVERSE:
        return run
    latest = run.machines[-1]
    outdated = {machine.id for machine in run.machines[:-1] if machine.name == latest.name}
    cells = (
        cell for cell in run.cells if cell.problem.op != "cholesky_inverse" or cell.machine not in outdated
    )
    return replace(run, cells=tuple(cells))


def table(name: str) -> bytes:
    sources, options = SOURCES[name]
    run, path = timings(sources, options), Path(name)
    is_portable = path.parent.name == PORTABLE
    return table_file.encode(portable_table(run) if is_portable else table_alone(run, options, path.stem))


if __name__ == "__main__":
    for name in sys.argv[1:] or SOURCES:
        files.replace(HERE / name, table(name))
        print(HERE / name)
