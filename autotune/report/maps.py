"""Winner and speed-up maps, with the rules' borders drawn in."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import product
from statistics import median
from typing import NamedTuple

from matplotlib.axes import Axes
from matplotlib.colors import Normalize
from matplotlib.patches import Polygon, Rectangle

from autotune.analysis.scoring import Outcome, summarise
from autotune.core.axes import BATCH, N, Option, Size, Value
from autotune.core.boxes import Box
from autotune.core.names import ANY, FAST, STATES
from autotune.core.problem import Problem
from autotune.core.spans import NO, YES, Span
from autotune.core.table import Entry
from autotune.fit.entries import Fitted
from autotune.report import drawing
from autotune.report.document import Picture, TextTable, ratio, shortened
from autotune.report.figures import BoxColumns

_MARGIN, _N_MARGIN = 1.35, 1.15


def states_shown(fitted: Fitted) -> list[str]:
    """Both states where their rules differ, and otherwise the first that was timed."""
    timed = [state for state in (*STATES, ANY) if any(o.state == state for o in fitted.everywhere)]
    return timed[: 2 if fitted.entry.depends_on_state else 1] or [FAST]


@dataclass(frozen=True)
class _View:
    """One row of the picture: the shapes of one state, at one value on each axis beyond n and batch."""

    state: str
    size: Size | None = None  # the first of the other sizes, if the shapes differ in any
    usual: int | None = None  # that size's value, or None for all but the usual ones
    setting: tuple[tuple[Option, Value], ...] = ()

    @property
    def across(self) -> Size:
        """What runs along the picture. The unusual values of a size lie in no one plane of n and batch."""
        return self.size if self.size and self.usual is None else BATCH

    @property
    def title(self) -> str:
        parts = [] if self.state == ANY else [f"{self.state} state"]
        if self.size:
            name = self.size.name
            parts.append(f"other {name}" if self.usual is None else f"{name} = {self.usual or N.name}")
        parts.append(Problem("", "", 1, 1, self.setting).variant)
        return "".join(f", {part}" for part in parts if part)

    def shows(self, outcome: Outcome) -> bool:
        problem = outcome.shape.problem
        if self.size:
            value = self.size.code(problem)
            if self.usual != next((each for each in self.size.usual if (each or problem.n) == value), None):
                return False
        return outcome.state == self.state and set(self.setting) <= set(problem.others)

    def cut_through(self, box: Box) -> Box | None:
        """A rule as it appears in this plane."""
        has_setting = all(option.values.index(value) in box.span(option) for option, value in self.setting)
        if self.across != BATCH or not has_setting:
            return None
        if self.size and self.usual:
            box &= Box(others={self.size: Span(self.usual, self.usual), self.size.is_n: NO})
        elif self.size:
            box &= Box(n=box.span(self.size) & Span(), others={self.size.is_n: YES})
        return None if box.empty else box


class _Mark(NamedTuple):
    across: int
    n: int
    winner: str
    gain: float | None


def _views(fitted: Fitted) -> list[_View]:
    states, axes = states_shown(fitted), fitted.task.axes[2:]
    if not axes:
        return [_View(state) for state in states]
    size = next((axis for axis in axes if isinstance(axis, Size)), None)
    settings = list(product(*([(o, value) for value in o.values] for o in axes if isinstance(o, Option))))
    views = [
        _View(states[0], size, usual, setting)
        for usual in (size.usual if size else (None,))
        for setting in settings
    ]
    views += [_View(states[0], size)] if size else []
    return [view for view in views if any(map(view.shows, fitted.everywhere))] or views[:1]


def measured_area(across: Sequence[int], sizes: Sequence[int]) -> list[tuple[float, float]]:
    """The corners of a staircase. Within it, some timed shape is at least as large on both axes."""
    if not sizes:
        return [(1, 1)]
    left, bottom = min(across) / _MARGIN, min(sizes) / _N_MARGIN
    corners, reach = [(left, bottom)], left
    for n, x in sorted(zip(sizes, across, strict=True), reverse=True):
        if x * _MARGIN > reach:
            corners += [(reach, n * _N_MARGIN), (reach := x * _MARGIN, n * _N_MARGIN)]
    return [*corners, (reach, bottom)]


def _frame(
    axes: Axes,
    entry: Entry,
    view: _View,
    marks: Sequence[_Mark],
    colours: dict[str, tuple[str, str]] | None,
) -> None:
    measured = Polygon(measured_area(*_places(marks)), transform=axes.transData)
    covered = entry.range.box
    across = covered.span(view.across)
    n_end, across_end = (covered.n.high or 1) * _MARGIN, (across.high or 1) * _MARGIN
    for rule in entry.rules[view.state]:
        if (box := view.cut_through(rule.box)) is None:
            continue
        # Halfway to the next whole number, so that a shape on a border lies inside its box.
        left, bottom = (max(span.low - 0.5, 0.7) for span in (box.batch, box.n))
        right, top = (box.batch.high or across_end) + 0.5, (box.n.high or n_end) + 0.5
        fill = colours[rule.route][0] + "26" if colours else "none"
        axes.add_patch(
            Rectangle(
                (left, bottom), right - left, top - bottom, facecolor=fill, edgecolor="#222", linewidth=0.8
            )
        ).set_clip_path(measured)
    drawing.log_axis(axes, "x", across.low / _MARGIN, across_end, max_ticks=6)
    drawing.log_axis(axes, "y", covered.n.low / _N_MARGIN, (covered.n.high or 1) * _N_MARGIN, max_ticks=11)
    axes.set(xlabel="batch" if view.across == BATCH else f"{view.across.name}, at any batch", ylabel="n")


def _marks(fitted: Fitted, view: _View) -> list[_Mark]:
    shown = filter(view.shows, fitted.everywhere)
    return [_Mark(view.across.code(o.shape.problem), o.shape.problem.n, o.best_route, o.gain) for o in shown]


def _places(marks: Sequence[_Mark]) -> tuple[list[int], list[int]]:
    return [mark.across for mark in marks], [mark.n for mark in marks]


def _draw(entry: Entry, card: str, views: Mapping[_View, Sequence[_Mark]]) -> bytes:
    styles = drawing.styles([*dict.fromkeys((*entry.routes, "stock"))])
    winners = sorted(
        {mark.winner for marks in views.values() for mark in marks}
        | {rule.route for view in views for rule in entry.rules[view.state]}
    )
    every_gain = [mark.gain or 1 for marks in views.values() for mark in marks] or [1]
    reach = 3 if median(every_gain) > 2 else 1  # of the colours, in doublings
    size = 10.4, (4.2 if len(views) <= 2 else 3.0) * len(views) + 0.5
    with drawing.canvas(drawing.subject([entry], card), len(views), 2, size, len(winners)) as (
        figure,
        panels,
    ):
        for (view, marks), (left, right) in zip(views.items(), panels, strict=True):
            _frame(left, entry, view, marks, styles)
            for route in winners:
                colour, marker = styles[route]
                if won := [mark for mark in marks if mark.winner == route]:
                    left.scatter(*_places(won), s=14, c=colour, marker=marker, linewidths=0, zorder=2)
            left.set_title(f"Fastest route{view.title}", y=1)

            _frame(right, entry, view, marks, None)
            gains = [mark for mark in marks if mark.gain]
            dots = right.scatter(
                *_places(gains), s=17, c=[math.log2(mark.gain or 1) for mark in gains],
                cmap="PuOr", norm=Normalize(-reach, reach), edgecolors="#999", linewidths=0.3, zorder=2,
            )  # fmt: skip
            right.set_title(f"Speed-up over {shortened(entry.baseline)}{view.title}", y=1)
            bar = figure.colorbar(dots, ax=right, extend="both")
            powers = range(-reach, reach + 1)
            bar.set_ticks(powers, labels=[f"{2.0**power:g}×" for power in powers])
        drawing.route_legend(figure, winners, styles)
        return drawing.png(figure)


def _by_rule(fitted: Fitted, state: str) -> TextTable:
    """The map in words: who won inside each rule's borders, and what the rule gains there."""
    entry, boxes = fitted.entry, BoxColumns(fitted.entry)
    left = [outcome for outcome in fitted.everywhere if outcome.state == state]
    rows = []
    for rule in (*entry.rules[state], None):
        inside = [o for o in left if rule is None or o.shape.problem in rule.box]
        left = [o for o in left if rule is not None and o.shape.problem not in rule.box]
        wins = ", ".join(
            f"{route} {count}" for route, count in Counter(o.best_route for o in inside).most_common()
        )
        place = (*boxes.of(rule.box), rule.route) if rule else (*boxes.of(None), entry.otherwise)
        rows.append((*place, wins, ratio(summarise(inside).get("gain"))))
    title = f"Winners and speed-up inside each rule, {state} state"
    return TextTable((*boxes.titles, "route", "shapes won", f"speed-up over {entry.baseline}"), rows, title)


def picture(fitted: Fitted, card: str) -> Picture:
    return Picture(
        partial(_draw, fitted.entry, card, {view: _marks(fitted, view) for view in _views(fitted)}),
        f"Winners and speed-up. Outside the boxes the table takes {fitted.entry.otherwise}.",
        [_by_rule(fitted, state) for state in states_shown(fitted)],
    )
