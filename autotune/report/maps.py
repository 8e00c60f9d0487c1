"""Winner and speed-up maps, with the rules' borders drawn in."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from functools import partial

from matplotlib.axes import Axes
from matplotlib.colors import Normalize
from matplotlib.lines import Line2D
from matplotlib.patches import Rectangle

from autotune.fit.entries import Fitted
from autotune.fit.scoring import Outcome, summarise
from autotune.problem import ANY, FAST, STATES
from autotune.report import drawing
from autotune.report.document import Grid, Picture, ratio
from autotune.table import Entry

_MARGIN = 1.35


def states_shown(fitted: Fitted) -> list[str]:
    """Both states where their rules differ, and otherwise the first that was timed."""
    timed = [state for state in (*STATES, ANY) if any(o.state == state for o in fitted.everywhere)]
    return timed[: 2 if fitted.entry.depends_on_state else 1] or [FAST]


def _frame(axes: Axes, entry: Entry, state: str, colours: dict[str, tuple[str, str]] | None) -> None:
    covered = entry.range.box
    n_end, batch_end = (covered.n.high or 1) * _MARGIN, (covered.batch.high or 1) * _MARGIN
    for rule in entry.rules[state]:
        # Halfway to the next whole number, so that a shape on a border lies inside its box.
        left, bottom = (max(span.low - 0.5, 0.7) for span in (rule.box.batch, rule.box.n))
        right, top = (rule.box.batch.high or batch_end) + 0.5, (rule.box.n.high or n_end) + 0.5
        fill = colours[rule.route][0] + "26" if colours else "none"
        axes.add_patch(
            Rectangle(
                (left, bottom), right - left, top - bottom, facecolor=fill, edgecolor="#222", linewidth=0.8
            )
        )
    drawing.log_axis(axes, "x", covered.batch.low / _MARGIN, batch_end, most_ticks=6)
    drawing.log_axis(axes, "y", covered.n.low / 1.15, (covered.n.high or 1) * 1.15, most_ticks=11)
    axes.set(xlabel="batch", ylabel="n")


def _places(outcomes: Sequence[Outcome]) -> tuple[list[int], list[int]]:
    return [o.shape.problem.batch for o in outcomes], [o.shape.problem.n for o in outcomes]


def _draw(fitted: Fitted) -> bytes:
    entry, states = fitted.entry, states_shown(fitted)
    styles = drawing.styles([*dict.fromkeys((*entry.routes, "stock"))])
    winners = sorted(
        {o.best_route for o in fitted.everywhere} | {r.route for s in states for r in entry.rules[s]}
    )
    with drawing.canvas(len(states), 2, (10.4, 4.2 * len(states) + 0.5)) as (figure, panels):
        for state, (left, right) in zip(states, panels, strict=True):
            outcomes = [outcome for outcome in fitted.everywhere if outcome.state == state]
            suffix = "" if state == ANY else f", {state} state"
            _frame(left, entry, state, styles)
            for route in winners:
                colour, marker = styles[route]
                won = [outcome for outcome in outcomes if outcome.best_route == route]
                left.scatter(*_places(won), s=14, c=colour, marker=marker, linewidths=0, zorder=2)
            left.set_title(f"Fastest route{suffix}")

            _frame(right, entry, state, None)
            gains = [outcome for outcome in outcomes if outcome.gain]
            dots = right.scatter(
                *_places(gains), s=17, c=[math.log2(o.gain or 1) for o in gains],
                cmap="PuOr", norm=Normalize(-2, 2), edgecolors="#999", linewidths=0.3, zorder=2,
            )  # fmt: skip
            right.set_title(f"The table's speed-up over {drawing.short(entry.baseline)}{suffix}")
            bar = figure.colorbar(dots, ax=right, extend="both")
            bar.set_ticks([-2, -1, 0, 1, 2], labels=["0.25×", "0.5×", "1×", "2×", "4×"])
        keys = [Line2D([], [], color=styles[r][0], marker=styles[r][1], linestyle="") for r in winners]
        figure.legend(keys, map(drawing.short, winners), loc="outside lower center", ncols=5, frameon=False)
        return drawing.png(figure)


def _by_rule(fitted: Fitted, state: str) -> Grid:
    """The map in words: who won inside each rule's borders, and what the rule gains there."""
    entry = fitted.entry
    left = [outcome for outcome in fitted.everywhere if outcome.state == state]
    rows = []
    for rule in (*entry.rules[state], None):
        inside = [o for o in left if rule is None or rule.box.holds(*o.shape.problem.shape)]
        left = [o for o in left if rule is not None and not rule.box.holds(*o.shape.problem.shape)]
        wins = ", ".join(
            f"{route} {count}" for route, count in Counter(o.best_route for o in inside).most_common()
        )
        place = (rule.box.n, rule.box.batch, rule.route) if rule else ("otherwise", "", entry.otherwise)
        rows.append((*place, wins, ratio(summarise(inside).get("gain"))))
    title = f"Winners and speed-up inside each rule, {state} state"
    return Grid(("n", "batch", "route", "shapes won", f"speed-up over {entry.baseline}"), rows, title)


def picture(fitted: Fitted) -> Picture:
    return Picture(
        partial(_draw, fitted),
        f"Each mark is a timed shape and each box a rule. Outside the boxes the table takes "
        f"{fitted.entry.otherwise}.",
        [_by_rule(fitted, state) for state in states_shown(fitted)],
    )
