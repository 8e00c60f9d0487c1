"""A table's rules and stored evidence as grids. Light enough for `autotune show`."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from autotune.problem import ANY, STATES
from autotune.report.document import Grid, ratio
from autotune.table import Entry, Table

SCORE_COLUMNS = ("shapes", "regret", "p95", "worst", "gain", "loses on", "worst loss")
EVIDENCE_PARTS = {"held_out": "On shapes that the fit never saw", "all_shapes": "On every timed shape"}
LEGEND = (
    "Regret is the chosen route's time over the best of the table's routes, and gain is the baseline's time "
    "over the chosen route's; both are geometric means. A loss is a shape over 3% slower than the baseline."
)


def score_cells(figures: Mapping[str, Any]) -> tuple[object, ...]:
    return (
        figures.get("shapes", 0),
        ratio(figures.get("regret"), 3),
        *(ratio(figures.get(name)) for name in ("p95", "worst", "gain")),
        figures.get("losses", "–"),
        ratio(figures.get("worst_loss")),
    )


def evidence_grid(tables: Iterable[Table], part: str) -> Grid:
    """`part` is one of EVIDENCE_PARTS."""
    rows = [
        (table.kind, f"{entry.op} {entry.dtype}", state, *score_cells(figures))
        for table in tables
        for entry in table.entries.values()
        for state, figures in entry.evidence.get(part, {}).items()
    ]
    return Grid(("table", "op", "state", *SCORE_COLUMNS), rows)


def loses_to_baseline(entry: Entry) -> tuple[int, int]:
    """On how many shapes, of how many, in the first state."""
    figures: Mapping[str, Any] = next(iter(entry.evidence["all_shapes"].values()), {})
    return figures.get("losses", 0), figures.get("shapes", 0)


def rules_grid(entry: Entry) -> Grid:
    rows: list[tuple[object, ...]] = []
    for state in (*STATES, ANY) if entry.depends_on_state else (ANY,):
        label = "both" if not entry.depends_on_state else "not known" if state == ANY else state
        rows += [(label, r.box.n, r.box.batch, r.route, " + ".join(r.libraries)) for r in entry.rules[state]]
    fallback = sorted({name for rule in entry.otherwise_runs for name in rule.libraries})
    rows.append(
        (
            "both",
            "otherwise",
            "",
            entry.otherwise,
            ", ".join(fallback) + (" (by shape)" if fallback[1:] else ""),
        )
    )
    return Grid(("state", "n", "batch", "route", "really runs"), rows)


def range_text(entry: Entry) -> str:
    covered = entry.range
    return (
        f"Covers n {covered.box.n}, batch {covered.box.batch}, n²·batch up to {covered.most_elements:,} "
        f"and n³·batch up to {covered.most_work:,}. Outside that: stock. Baseline: {entry.baseline}."
    )
