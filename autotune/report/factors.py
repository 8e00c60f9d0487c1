"""The report's section on whether upper and lower factors need separate rules."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from statistics import median

from autotune.analysis import scoring
from autotune.analysis.timings import CLEAR, winner
from autotune.fit import baselines
from autotune.fit.entries import Fitted
from autotune.fit.tables import Fit
from autotune.ops.catalog import DISPATCH
from autotune.report.document import Block, Paragraph, TextTable, ratio

_METHOD = (
    "Both factors are checked on every route. A pair is one shape timed with each; its winners differ if "
    "each loses 3% or more with the other factor. The regrets are held out, for this table and for the "
    "same fit kept from splitting on the factor."
)

_Pair = tuple[dict[str, float], dict[str, float]]


def _pairs(fitted: Fitted) -> list[_Pair]:
    """The times with the lower and the upper factor, of the routes that have both."""
    times = {
        (shape.machine, shape.problem): shape.among(min(shape.times), fitted.task.routes)
        for shape in fitted.task.shapes
        if shape.times
    }
    pairs = []
    for (machine, problem), upper in times.items():
        lower = times.get((machine, replace(problem, upper=False)), {}) if problem.upper else {}
        if routes := sorted(lower.keys() & upper.keys()):
            pairs.append(
                ({route: lower[route] for route in routes}, {route: upper[route] for route in routes})
            )
    return pairs


def _winners_differ(pairs: Sequence[_Pair]) -> int:
    return sum(
        all(own[winner(other)] >= CLEAR * min(own.values()) for own, other in (pair, pair[::-1]))
        for pair in pairs
    )


def _regret(fitted: Fitted, name: str) -> str:
    return ratio(scoring.summarise(fitted.held_out.get(name, [])).get("regret"), 3)


def blocks(fit: Fit) -> list[Block]:
    rows, slowdowns = [], defaultdict(list)
    for fitted in (fitted for fitted in fit.fitted if "upper" in fitted.task.axes):
        entry, pairs = fitted.entry, _pairs(fitted)
        split = sum("upper" in rule.box.bounds for rule in entry.rules["any"])
        rows.append(
            (fitted.task.kind, f"{entry.op} {entry.dtype}", len(pairs), _winners_differ(pairs), split,
             _regret(fitted, baselines.THIS_TABLE), _regret(fitted, baselines.BLIND_TO["upper"]))
        )  # fmt: skip
        for lower, upper in pairs if fitted.task.kind == DISPATCH else ():
            for route in lower:
                slowdowns[entry.op, route].append(upper[route] / lower[route])
    if not rows:
        return []
    columns = (
        "table",
        "op",
        "pairs",
        "winners differ",
        "rules for one factor",
        "regret",
        "with one set of rules",
    )
    by_route = [
        (*key, ratio(median(values)), *(ratio(scoring.percentile(values, share)) for share in (0.05, 0.95)))
        for key, values in sorted(slowdowns.items())
    ]
    return [
        Paragraph(_METHOD),
        TextTable(columns, rows),
        TextTable(
            ("op", "route", "median", "p5", "p95"), by_route, "The time with the upper factor over the lower"
        ),
    ]
