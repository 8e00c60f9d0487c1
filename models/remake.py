"""Fit the tables in models/ again from the sweeps in data/: python models/remake.py [h100/dispatch.json]"""

from __future__ import annotations

import math
import sys
from dataclasses import replace
from pathlib import Path

from autotune import pipeline
from autotune.analysis.options import FitOptions
from autotune.core.measurements import Cell, Measurements
from autotune.core.names import DISPATCH, DTYPES, IN_PYTORCH, PATCH, PORTABLE, TABLE_KINDS
from autotune.fit.portable import portable_table
from autotune.fit.tables import table_alone
from autotune.ops.registry import OPS
from autotune.storage import files, table_file

HERE = Path(__file__).parent
EVERYTHING = FitOptions(ops=tuple(OPS), dtypes=DTYPES)
ON_THE_H200 = FitOptions(
    ops=("inv", "lu_factor", "lu_solve", "cholesky", "cholesky_solve", "cholesky_inverse")
)
# For each table, its sources and what `autotune fit` is given.
SOURCES = {
    f"{PORTABLE}/dispatch.json": (["h200", "h100"], EVERYTHING),
    **{f"h100/{kind}.json": (["h100"], EVERYTHING) for kind in TABLE_KINDS},
    **{f"h100-patch/{kind}.json": (["h100-lu"], FitOptions((IN_PYTORCH,))) for kind in (DISPATCH, PATCH)},
    **{f"h200/{kind}.json": (["h200"], ON_THE_H200) for kind in TABLE_KINDS},
    **{f"h100-h200/{kind}.json": (["h100", "h200"], FitOptions()) for kind in TABLE_KINDS},
}
FOR_PROGRAMS_ON_THE_H200 = (f"{PORTABLE}/dispatch.json", "h200/dispatch.json")
# Past these sizes its recordings cannot name the winner, so the portable default takes them from the H100.
# The inverse's lacks the blocked route, and that of LU has only single matrices to fit to.
LAST_N_ON_THE_H200 = {"inv": 128, "lu_factor": 2048}


def _without_the_h200s_large_matrices(run: Measurements) -> Measurements:
    machines = {machine.id for machine in run.machines if "H200" in machine.name}

    def is_kept(cell: Cell) -> bool:
        last_n = LAST_N_ON_THE_H200.get(cell.problem.op, math.inf)
        return cell.machine not in machines or cell.problem.n <= last_n

    return replace(run, cells=tuple(filter(is_kept, run.cells)))


def timings(name: str) -> Measurements:
    run, _ = pipeline.read_sources(*SOURCES[name])
    return _without_the_h200s_large_matrices(run) if name in FOR_PROGRAMS_ON_THE_H200 else run


def table(name: str) -> bytes:
    run, (_, options), path = timings(name), SOURCES[name], Path(name)
    is_portable = path.parent.name == PORTABLE
    return table_file.encode(portable_table(run) if is_portable else table_alone(run, options, path.stem))


if __name__ == "__main__":
    for name in sys.argv[1:] or SOURCES:
        files.replace(HERE / name, table(name))
        print(HERE / name)
