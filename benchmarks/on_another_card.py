"""Judge what knows only the H100 by the H200's recordings. It times nothing.

The judges are the random shapes that the H200's sweeps timed for scoring.
Every route competes that was timed on both cards.

python benchmarks/on_another_card.py
"""

from __future__ import annotations

from autotune import pipeline
from autotune.analysis import scoring
from autotune.analysis.eligibility import Eligibility
from autotune.analysis.options import FitOptions
from autotune.analysis.timings import routes_in, shapes_of
from autotune.core.measurements import SCORE, Measurements
from autotune.core.names import DISPATCH, FAST, STOCK
from autotune.fit.portable import portable_table
from autotune.ops import contests
from autotune.ops.registry import OPS


def outcomes_by_entry(
    source: Measurements, run: Measurements
) -> dict[tuple[str, str], list[scoring.Outcome]]:
    """In the fast state."""
    known = shapes_of(source.cells)
    judges, found = [shape for shape in shapes_of(run.cells) if shape.use == SCORE], {}
    for (op, dtype), entry in portable_table(source).entries.items():
        own = [shape for shape in judges if shape.problem.op_and_dtype == (op, dtype)]
        on_both_cards = routes_in(own) & routes_in(shape for shape in known if shape.problem.op == op)
        routes = contests.for_tables(op, on_both_cards)[DISPATCH]
        marked = Eligibility(run.machines).marked(own, routes)
        outcomes = scoring.judge(scoring.follow(entry), marked, routes, STOCK)
        found[op, dtype] = [outcome for outcome in outcomes if outcome.state == FAST]
    return found


def main() -> None:
    h100, h200 = (pipeline.read_sources([card], FitOptions(ops=tuple(OPS)))[0] for card in ("h100", "h200"))
    by_entry = outcomes_by_entry(h100, h200)
    print("A portable default from the H100 alone:")
    for (op, dtype), outcomes in by_entry.items():
        print(f"  {op} {dtype}:", scoring.summarise(outcomes))
    every = [outcome for outcomes in by_entry.values() for outcome in outcomes]
    timed = {cell.problem for cell in h100.cells}
    print("All shapes:", scoring.summarise(every))
    print(
        "Those that the H100 never timed:",
        scoring.summarise([o for o in every if o.shape.problem not in timed]),
    )


if __name__ == "__main__":
    main()
