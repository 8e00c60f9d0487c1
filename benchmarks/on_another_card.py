"""Judge what knows only the H100 by the H200's recordings. It times nothing.

The judges are the random shapes that the H200's sweeps timed for scoring, and every route competes.

python benchmarks/on_another_card.py
"""

from __future__ import annotations

from autotune import pipeline
from autotune.analysis import scoring
from autotune.analysis.eligibility import Eligibility
from autotune.analysis.options import FitOptions
from autotune.analysis.timings import routes_in, shapes_of
from autotune.core.measurements import SCORE, Measurements
from autotune.core.names import DISPATCH, STOCK
from autotune.core.table import Table
from autotune.fit.portable import portable_table
from autotune.ops import contests
from autotune.ops.registry import OPS


def print_figures(table: Table, run: Measurements) -> None:
    unseen = [shape for shape in shapes_of(run.cells) if shape.use == SCORE]
    for (op, dtype), entry in table.entries.items():
        if own := [shape for shape in unseen if shape.problem.op_and_dtype == (op, dtype)]:
            routes = contests.for_tables(op, routes_in(own))[DISPATCH]
            marked = Eligibility(run.machines).marked(own, routes)
            outcomes = scoring.judge(scoring.follow(entry), marked, routes, STOCK)
            for state, figures in scoring.by_state(outcomes).items():
                print(f"  {op} {dtype}, {state}:", figures)


def main() -> None:
    h100, _ = pipeline.read_sources(["h100"], FitOptions(ops=tuple(OPS)))
    h200, _ = pipeline.read_sources(["h200"], FitOptions(ops=tuple(OPS)))
    print("A portable default from the H100 alone:")
    print_figures(portable_table(h100), h200)


if __name__ == "__main__":
    main()
