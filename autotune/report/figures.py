"""A table's rules and stored evidence as grids. Light enough for `autotune show`."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from autotune.core.axes import BATCH, N, Option, in_order
from autotune.core.boxes import Box
from autotune.core.names import ANY, STATES
from autotune.core.problem import Problem
from autotune.core.table import NO_LIMIT, Entry, Product, Table
from autotune.report.document import TextTable, ratio

SCORE_COLUMNS = ("shapes", "regret", "p95", "worst", "gain", "loses on", "worst loss")
EVIDENCE_PARTS = {"held_out": "On shapes that the fit never saw", "all_shapes": "On every timed shape"}


class ShapeColumns:
    """n and batch, and the other axes that any of these problems has."""

    def __init__(self, problems: Iterable[Problem]) -> None:
        self._others = in_order(axis for problem in problems for axis, _ in problem.others)
        self.titles = tuple(axis.title for axis in (N, BATCH, *self._others))

    def of(self, problem: Problem) -> tuple[object, ...]:
        cells = {
            axis: axis.name_of(value) if isinstance(axis, Option) else value for axis, value in problem.others
        }
        return *problem.shape, *(cells.get(axis, "") for axis in self._others)


class BoxColumns:
    """n and batch, and one column more if any of an entry's rules asks for more."""

    def __init__(self, entry: Entry) -> None:
        more = any(rule.box.variant for rules in entry.rules.values() for rule in rules)
        self.titles = ("n", "batch", "and")[: 2 + more]

    def of(self, box: Box | None) -> tuple[object, ...]:
        """None stands for all that no rule holds."""
        cells = ("otherwise", "", "") if box is None else (box.n, box.batch, box.variant)
        return cells[: len(self.titles)]


def score_cells(figures: Mapping[str, Any]) -> tuple[object, ...]:
    return (
        figures.get("shapes", 0),
        ratio(figures.get("regret"), 3),
        *(ratio(figures.get(name)) for name in ("p95", "worst", "gain")),
        figures.get("losses", "–"),
        ratio(figures.get("worst_loss")),
    )


def entries_of(tables: Iterable[Table]) -> list[tuple[str, Entry]]:
    return [(table.kind, entry) for table in tables for entry in table.entries.values()]


def evidence_grid(entries: Iterable[tuple[str, Entry]], part: str) -> TextTable:
    """Each entry comes with its table's kind. `part` is one of EVIDENCE_PARTS."""
    rows = [
        (kind, f"{entry.op} {entry.dtype}", state, *score_cells(figures))
        for kind, entry in entries
        for state, figures in entry.evidence.get(part, {}).items()
    ]
    return TextTable(("table", "op", "state", *SCORE_COLUMNS), rows)


def rules_grid(entry: Entry) -> TextTable:
    """A rule that holds whatever the state is listed once."""
    boxes = BoxColumns(entry)
    shared = set(entry.rules[ANY]).intersection(*(entry.rules[state] for state in STATES))
    listed = [("both", rule) for rule in entry.rules[ANY] if rule in shared]
    for state, label in (*zip(STATES, STATES, strict=True), (ANY, "not known")):
        listed += [(label, rule) for rule in entry.rules[state] if rule not in shared]
    rows = [(label, *boxes.of(rule.box), rule.route, " + ".join(rule.libraries)) for label, rule in listed]
    fallback = sorted({name for rule in entry.otherwise_runs for name in rule.libraries})
    runs = ", ".join(fallback) + (" (by shape)" if fallback[1:] else "")
    rows.append(("both", *boxes.of(None), entry.otherwise, runs))
    return TextTable(("state", *boxes.titles, "route", "really runs"), rows)


def range_text(entry: Entry) -> str:
    box = entry.range.box
    if min(entry.range.largest.values()) >= NO_LIMIT and not box.n.high:
        return f"It has no opinion outside its rules. Baseline: {entry.baseline}."
    *limits, last = [
        f"n {box.n}",
        f"batch {box.batch}",
        *filter(None, [box.variant]),
        *(f"{_product_text(factors)} up to {most:,}" for factors, most in entry.range.largest.items()),
    ]
    return f"Covers {', '.join(limits)} and {last}. Outside that: stock. Baseline: {entry.baseline}."


def _product_text(factors: Product) -> str:
    return "·".join(size.name for size in factors).replace("n·n·n·", "n³·").replace("n·n·", "n²·")
