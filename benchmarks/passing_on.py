"""Time what passing a call on to stock adds, for every op of a table.

A bench can time that only for an op whose table leaves some small call to stock, and few do. So this takes
the short batches out of the table's rules.

python benchmarks/passing_on.py TABLE
"""

from __future__ import annotations

import argparse
from contextlib import closing
from dataclasses import replace

from autotune import load_table
from autotune.bench.manager import Team
from autotune.core.boxes import Box
from autotune.core.spans import Span
from autotune.core.table import Entry
from autotune.ops.registry import OPS
from autotune.plan.plan import Plan
from autotune.runtime import selection

_LONG_BATCHES = Box(Span(), Span(64))  # longer than any that a bench passes on for this figure


def for_long_batches(entry: Entry) -> Entry:
    rules = {
        state: tuple(
            replace(rule, box=rule.box & _LONG_BATCHES) for rule in own if rule.box.meets(_LONG_BATCHES)
        )
        for state, own in entry.rules.items()
    }
    return replace(entry, rules=rules)


def main(name: str) -> None:
    table = load_table(name)
    table = replace(table, entries={pair: for_long_batches(entry) for pair, entry in table.entries.items()})
    chosen = replace(selection.select(table, False), learn=False, any_signs=True)
    with closing(Team()) as team:
        print(team.ask("open", Plan(device=chosen.candidates[0].device), chosen))
        for op in OPS:
            for cost in team.ask("passing_costs", op):
                way = "keeps the GIL" if cost["holds_gil"] else "lets other threads run"
                times = f"{cost['added_us']:.1f} µs on top of {cost['stock_us']:.0f} µs"
                print(f"{cost['problem']} ({way}): {times}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", help="a table for this machine, or the name of a shipped one")
    main(parser.parse_args().table)
