"""A table's rules and stored evidence as grids. Light enough for `autotune show`."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from autotune.core.problem import ANY, EITHER, FACTOR_NAMES, NO, STATES, YES, Box, Problem
from autotune.core.table import PRODUCTS, Entry, Table
from autotune.report.document import TextTable, ratio

SCORE_COLUMNS = ("shapes", "regret", "p95", "worst", "gain", "loses on", "worst loss")
EVIDENCE_PARTS = {"held_out": "On shapes that the fit never saw", "all_shapes": "On every timed shape"}
LEGEND = (
    "Regret is the chosen route's time over the best of the table's routes, and gain is the baseline's time "
    "over the chosen route's; both are geometric means. A loss is a shape over 3% slower than the baseline."
)


class ShapeColumns:
    """n and batch, and nrhs and the factor if any of these problems has one."""

    def __init__(self, problems: Iterable[Problem]) -> None:
        present = {name for problem in problems for name in problem.sizes}
        self._axes = ("n", "batch", *(name for name in ("nrhs", "upper") if name in present))
        self.titles = tuple("factor" if name == "upper" else name for name in self._axes)

    def of(self, problem: Problem) -> tuple[object, ...]:
        cells = {"nrhs": "", **problem.sizes, "upper": FACTOR_NAMES[problem.upper]}
        return tuple(cells[name] for name in self._axes)


def variant_text(box: Box) -> str:
    """What a box asks beyond n and batch."""
    nrhs = [f"nrhs {box.nrhs}"] * ("nrhs" in box.bounds)
    is_n = {YES: ["nrhs = n"], NO: ["nrhs ≠ n"], EITHER: []}[box.nrhs_is_n]
    return ", ".join([*nrhs, *is_n, *{YES: ["upper"], NO: ["lower"], EITHER: []}[box.upper]])


class BoxColumns:
    """n and batch, and one column more if any of an entry's rules asks for more."""

    def __init__(self, entry: Entry) -> None:
        more = any(variant_text(rule.box) for rules in entry.rules.values() for rule in rules)
        self.titles = ("n", "batch", "and")[: 2 + more]

    def of(self, box: Box | None) -> tuple[object, ...]:
        """None stands for all that no rule holds."""
        cells = ("otherwise", "", "") if box is None else (box.n, box.batch, variant_text(box))
        return cells[: len(self.titles)]


def score_cells(figures: Mapping[str, Any]) -> tuple[object, ...]:
    return (
        figures.get("shapes", 0),
        ratio(figures.get("regret"), 3),
        *(ratio(figures.get(name)) for name in ("p95", "worst", "gain")),
        figures.get("losses", "–"),
        ratio(figures.get("worst_loss")),
    )


def evidence_grid(tables: Iterable[Table], part: str) -> TextTable:
    """`part` is one of EVIDENCE_PARTS."""
    rows = [
        (table.kind, f"{entry.op} {entry.dtype}", state, *score_cells(figures))
        for table in tables
        for entry in table.entries.values()
        for state, figures in entry.evidence.get(part, {}).items()
    ]
    return TextTable(("table", "op", "state", *SCORE_COLUMNS), rows)


def loses_to_baseline(entry: Entry) -> tuple[int, int]:
    """On how many shapes, of how many, in the first state."""
    figures: Mapping[str, Any] = next(iter(entry.evidence["all_shapes"].values()), {})
    return figures.get("losses", 0), figures.get("shapes", 0)


def rules_grid(entry: Entry) -> TextTable:
    """A rule that holds whatever the state is listed once."""
    boxes = BoxColumns(entry)
    shared = [rule for rule in entry.rules[ANY] if all(rule in entry.rules[state] for state in STATES)]
    listed = [("both", rule) for rule in shared]
    for state, label in (*zip(STATES, STATES, strict=True), (ANY, "not known")):
        listed += [(label, rule) for rule in entry.rules[state] if rule not in shared]
    rows = [(label, *boxes.of(rule.box), rule.route, " + ".join(rule.libraries)) for label, rule in listed]
    fallback = sorted({name for rule in entry.otherwise_runs for name in rule.libraries})
    runs = ", ".join(fallback) + (" (by shape)" if fallback[1:] else "")
    rows.append(("both", *boxes.of(None), entry.otherwise, runs))
    return TextTable(("state", *boxes.titles, "route", "really runs"), rows)


def range_text(entry: Entry) -> str:
    box = entry.range.box
    *limits, last = (
        f"n {box.n}", f"batch {box.batch}", *filter(None, [variant_text(box)]),
        *(f"{_product_text(key)} up to {most:,}" for key, most in entry.range.largest.items()),
    )  # fmt: skip
    return f"Covers {', '.join(limits)} and {last}. Outside that: stock. Baseline: {entry.baseline}."


def _product_text(key: str) -> str:
    return "·".join(PRODUCTS[key]).replace("n·n·n·", "n³·").replace("n·n·", "n²·")
