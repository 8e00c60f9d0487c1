"""The report's parts on whether the values of an option, such as `upper`, need separate rules."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from statistics import median

from autotune.analysis import scoring
from autotune.analysis.timings import CLEAR, winner
from autotune.core.axes import Option, in_order
from autotune.core.names import ANY, DISPATCH
from autotune.fit import baselines
from autotune.fit.entries import Fitted
from autotune.fit.tables import Fit
from autotune.report.document import Fold, Paragraph, TextTable, ratio

_Pair = tuple[dict[str, float], dict[str, float]]


def _pairs(fitted: Fitted, option: Option) -> list[_Pair]:
    """The times with the default and with another value, of the routes that have both."""
    times = {
        (shape.machine, shape.problem): shape.among(min(shape.times), fitted.task.routes)
        for shape in fitted.task.shapes
        if shape.times
    }
    pairs = []
    for (machine, problem), other in times.items():
        with_default = problem.with_values({option: option.default})
        default = times.get((machine, with_default), {}) if problem != with_default else {}
        if routes := sorted(default.keys() & other.keys()):
            pairs.append(
                ({route: default[route] for route in routes}, {route: other[route] for route in routes})
            )
    return pairs


def _winners_differ(pairs: Sequence[_Pair]) -> int:
    return sum(
        all(own[winner(other)] >= CLEAR * min(own.values()) for own, other in (pair, pair[::-1]))
        for pair in pairs
    )


def _regret(fitted: Fitted, name: str) -> str:
    return ratio(scoring.summarise(fitted.held_out.get(name, [])).get("regret"), 3)


def _fold(fit: Fit, option: Option) -> Fold:
    rows, slowdowns = [], defaultdict(list)
    for fitted in (fitted for fitted in fit.fitted if option in fitted.task.axes):
        entry, pairs = fitted.entry, _pairs(fitted, option)
        split = sum(option in rule.box.bounds for rule in entry.rules[ANY])
        rows.append(
            (fitted.task.kind, f"{entry.op} {entry.dtype}", len(pairs), _winners_differ(pairs), split,
             _regret(fitted, baselines.THIS_TABLE), _regret(fitted, baselines.blind_to(option)))
        )  # fmt: skip
        for default, other in pairs if fitted.task.kind == DISPATCH else ():
            for route in default:
                slowdowns[entry.op, route].append(other[route] / default[route])
    noun, first = option.title, option.name_of(option.default)
    others = [option.name_of(value) for value in option.values if value != option.default]
    method = (
        f"Every {noun} is checked on every route. A pair is one shape timed with the {first} {noun} and with "
        f"another; its winners differ if each loses 3% or more with the other {noun}. The regrets are held "
        f"out, for this table and for the same fit kept from splitting on the {noun}."
    )
    columns = (
        "table",
        "op",
        "pairs",
        "winners differ",
        f"rules for one {noun}",
        "regret",
        "with one set of rules",
    )
    by_route = [
        (*key, ratio(median(values)), *(ratio(scoring.percentile(values, share)) for share in (0.05, 0.95)))
        for key, values in sorted(slowdowns.items())
    ]
    caption = f"The time with the {' or '.join(others)} {noun} over the {first}"
    return Fold(
        f"{', '.join(others)} and {first} {noun}s".capitalize(),
        [
            Paragraph(method),
            TextTable(columns, rows),
            TextTable(("op", "route", "median", "p5", "p95"), by_route, caption),
        ],
    )


def folds(fit: Fit) -> list[Fold]:
    axes = in_order(axis for fitted in fit.fitted for axis in fitted.task.axes)
    return [_fold(fit, axis) for axis in axes if isinstance(axis, Option)]
