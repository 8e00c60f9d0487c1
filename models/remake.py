"""Fit the tables in models/ again from the sweeps in data/: python models/remake.py [h100/dispatch.json]"""

from __future__ import annotations

import sys
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from autotune import pipeline
from autotune.analysis.options import FitOptions
from autotune.core.measurements import Measurements
from autotune.core.names import BLOCKED, CUDA, DTYPES, IN_PYTORCH, PORTABLE, TABLE_KINDS
from autotune.core.problem import Problem
from autotune.fit.portable import portable_table
from autotune.fit.tables import table_alone
from autotune.ops.common_routes import BLOCKED_ROUTE
from autotune.ops.registry import OPS, routes_of
from autotune.storage import files, table_file

HERE = Path(__file__).parent
EVERYTHING = FitOptions(ops=tuple(OPS), dtypes=DTYPES)
ON_THE_H200 = FitOptions(ops=("inv", "lu_factor", "cholesky", "cholesky_inverse"))
# The one-launch routes of lu_factor, lu_solve and cholesky_solve, which h100-lu and h100-cholesky lack.
MORE_SOLVE_KERNELS = str(HERE.parent / "data/more/h100-solve-kernels.jsonl.bz2")
# Batches of 2^24, which the H100's default sweeps did not reach.
MORE_LONG = str(HERE.parent / "data/more/h100-long.jsonl.bz2")
# Today's cholesky_inverse routes. Those in h100-cholesky were quicker and less accurate.
MORE_CHOLESKY_INVERSE = str(HERE.parent / "data/more/h100-cholesky-inverse.jsonl.bz2")
# The blocked route, which all the other sweeps lack.
MORE_BLOCKED = str(HERE.parent / "data/more/h100-blocked.jsonl.bz2")
H100 = ["h100", MORE_LONG, MORE_SOLVE_KERNELS, MORE_CHOLESKY_INVERSE, MORE_BLOCKED]
# For each table, its sources and what `autotune fit` is given.
SOURCES = {
    f"{PORTABLE}/dispatch.json": (["h200", *H100], EVERYTHING),
    "h100/dispatch.json": (H100, EVERYTHING),
    "h100/thresholds.json": (["h100"], EVERYTHING),
    "h100-patch/dispatch.json": (["h100-lu"], FitOptions(routes=(IN_PYTORCH,))),
    **{f"h200/{kind}.json": (["h200"], ON_THE_H200) for kind in TABLE_KINDS},
    **{f"h100-h200/{kind}.json": (["h100", "h200"], FitOptions()) for kind in TABLE_KINDS},
}


def _has_a_solve_kernel(problem: Problem) -> bool:
    specs = routes_of(problem.op, CUDA).values()
    is_in_that_sweep = problem.op in ("lu_factor", "lu_solve", "cholesky_solve")
    return is_in_that_sweep and any(spec.is_one_launch and spec.takes(problem) for spec in specs)


def timings(sources: Sequence[str], options: FitOptions) -> Measurements:
    """The last three of the H100's sources have today's routes, and replace the others where they reach."""
    run, _ = pipeline.read_sources(sources, options)
    if sources[-3:] != H100[-3:]:
        return run
    of_kernels, of_inverse, of_blocked = (machine.id for machine in run.machines[-3:])
    on_the_h100 = {machine.id for machine in run.machines if machine.name == run.machines[-1].name}

    def is_current(problem: Problem, machine: str) -> bool:
        if (blocked := routes_of(problem.op, CUDA).get(BLOCKED)) and blocked.takes(problem):
            return machine == of_blocked
        if machine not in on_the_h100:
            return True
        if problem.op == "cholesky_inverse":
            return machine == of_inverse
        return machine == of_kernels if _has_a_solve_kernel(problem) else machine != of_blocked

    current = [cell for cell in run.cells if is_current(cell.problem, cell.machine)]
    # A fit leaves out a route that one of its machines lacks, so each op's sweeps must count as one.
    counts = Counter((c.problem.op_and_dtype, c.machine) for c in current if c.machine in on_the_h100)
    largest = {pair: machine for (pair, machine), _ in reversed(counts.most_common())}
    joined = (
        replace(c, machine=largest[c.problem.op_and_dtype]) if c.machine in on_the_h100 else c
        for c in current
    )
    return replace(run, cells=tuple(joined))


def table(name: str) -> bytes:
    sources, options = SOURCES[name]
    run, path = timings(sources, options), Path(name)
    if name == "h200/dispatch.json":  # it lacks the blocked route, so the portable default serves those sizes
        run = replace(run, cells=tuple(c for c in run.cells if c.problem.n < BLOCKED_ROUTE.limits.n.low))
    is_portable = path.parent.name == PORTABLE
    return table_file.encode(portable_table(run) if is_portable else table_alone(run, options, path.stem))


if __name__ == "__main__":
    for name in sys.argv[1:] or SOURCES:
        files.replace(HERE / name, table(name))
        print(HERE / name)
