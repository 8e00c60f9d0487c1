"""Time against batch wherever a table changes its route along batch."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import product

from matplotlib.lines import Line2D

from autotune.analysis.scoring import percentile
from autotune.analysis.timings import Shape
from autotune.core.names import ANY, FAST, SLOW, STATES
from autotune.fit.entries import Fitted
from autotune.report import drawing
from autotune.report.document import Picture, TextTable, microseconds, shortened

_COLUMNS = 3

_Point = tuple[int, float, float, float]  # batch, time, and the 10th and 90th percentile of the samples
_Curves = dict[tuple[str, str], list[_Point]]  # by route and state


@dataclass(frozen=True)
class Crossover:
    """Shapes that differ only in batch, and the cuts between them."""

    cuts: dict[int, set[int]]  # batch: the state codes under which the route changes there
    routes: Sequence[str]
    line: Sequence[Shape]
    states: Sequence[str]

    @property
    def size(self) -> str:
        problem = self.line[0].problem
        return f"{problem.n}, {problem.variant}".removesuffix(", ")


def find(fitted: Fitted) -> list[Crossover]:
    """The longest timed lines along which the rules change, one for each way in which they do."""
    entry, lines = fitted.entry, defaultdict(list)
    for shape in fitted.task.training:
        lines[replace(shape.problem, batch=1), shape.machine].append(shape)
    boxes = [rule.box.batch for rules in entry.rules.values() for rule in rules]
    edges = {span.low for span in boxes} | {span.high + 1 for span in boxes if span.high}
    found: list[Crossover] = []
    for line in sorted((line for line in lines.values() if len(line) > 2), key=len, reverse=True):
        first, cuts, routes = line[0].problem, defaultdict(set), set()
        for batch, (code, state) in product(sorted(edges), enumerate(STATES)):
            if first.batch < batch <= line[-1].problem.batch:
                sides = {entry.choose(replace(first, batch=side), state) for side in (batch - 1, batch)}
                if len(sides) > 1:
                    cuts[batch].add(code)
                    routes |= sides & set(entry.routes)
        is_new = all((each.cuts, each.routes) != (cuts, sorted(routes)) for each in found)
        if cuts and is_new:
            by_state = any(len(codes) == 1 for codes in cuts.values())
            found.append(Crossover(cuts, sorted(routes), line, _states(line, by_state=by_state)))
    return sorted(
        found[: (2 if fitted.task.has_variants else 4) * _COLUMNS],
        key=lambda crossover: crossover.line[0].problem,
    )


def _states(line: Sequence[Shape], *, by_state: bool) -> list[str]:
    return [state for state in (FAST, SLOW, ANY) if state in line[0].times][: 2 if by_state else 1]


def _points(crossover: Crossover, route: str, state: str) -> list[_Point]:
    points = []
    for shape in crossover.line:
        if time := shape.times.get(state, {}).get(route):
            cells = [cell for cell in shape.cells if cell.route == route]
            samples = [s for cell in [c for c in cells if c.state == state] or cells for s in cell.samples]
            points.append((shape.problem.batch, time, percentile(samples, 0.1), percentile(samples, 0.9)))
    return points


def _curves(crossover: Crossover) -> _Curves:
    """A slow state that repeats the fast one's timings is left out."""
    curves = {key: _points(crossover, *key) for key in product(crossover.routes, crossover.states)}
    return {
        (route, state): points
        for (route, state), points in curves.items()
        if points and (state != SLOW or points != curves.get((route, FAST)))
    }


def _draw(
    heading: str, routes: Sequence[str], plots: Sequence[tuple[str, dict[int, set[int]], _Curves]]
) -> bytes:
    """Each plot has its title, its cuts and its curves."""
    styles, rows = drawing.styles(routes), math.ceil(len(plots) / _COLUMNS)
    key_count = len({(route, state == SLOW) for *_, curves in plots for route, state in curves})
    with drawing.canvas(heading, rows, _COLUMNS, (10.4, 2.6 * rows + 0.5), key_count) as (figure, panels):
        for axes in panels.flat[len(plots) :]:
            axes.remove()
        keys: dict[str, Line2D] = {}
        for axes, (title, cuts, curves) in zip(panels.flat, plots, strict=False):
            for (route, state), points in curves.items():
                (colour, marker), dashes = styles[route], "--" if state == SLOW else "-"
                batches, times, lows, highs = zip(*points, strict=True)
                (line,) = axes.plot(batches, times, dashes, color=colour, marker=marker, markersize=3.5, lw=1)
                keys[shortened(route) + (", slow" if state == SLOW else "")] = line
                axes.fill_between(batches, lows, highs, color=colour, alpha=0.25, linewidth=0)
            for cut, codes in cuts.items():
                axes.axvline(cut - 0.5, color="#222", linewidth=0.8, linestyle="--" if codes == {1} else "-")
            shown = [*cuts, *(point[0] for points in curves.values() for point in points)]
            every = [point[1] for points in curves.values() for point in points] or [1]
            drawing.log_axis(axes, "x", min(shown) / 1.3, max(shown) * 1.3, max_ticks=5)
            drawing.log_axis(axes, "y", min(every) / 1.2, max(every) * 1.2, max_ticks=4)
            axes.set(xlabel="batch", ylabel="µs")
            axes.set_title(f"n = {title}", y=1)
        drawing.legend(figure, keys)
        return drawing.png(figure)


def _as_text(crossovers: Sequence[Crossover]) -> TextTable:
    rows = []
    for crossover in crossovers:
        batches = [shape.problem.batch for shape in crossover.line]
        beside = {max((b for b in batches if b < cut), default=0) for cut in crossover.cuts}
        beside |= {min((b for b in batches if b >= cut), default=0) for cut in crossover.cuts}
        for state in crossover.states:
            times = defaultdict(list)
            for route in crossover.routes:
                for batch, time, low, high in _points(crossover, route, state):
                    times[batch].append(
                        f"{route} {microseconds(time)} ({microseconds(low)}–{microseconds(high)})"
                    )
            rows += [
                (crossover.size, batch, state, "; ".join(times[batch])) for batch in sorted(beside - {0})
            ]
    return TextTable(
        ("n", "batch", "state", "µs (10th–90th percentile)"), rows, "Times on both sides of each cut"
    )


def picture(fitted: Fitted, card: str) -> Picture | None:
    crossovers = find(fitted)
    if not crossovers:
        return None
    heading = drawing.subject([fitted.entry], card)
    return Picture(
        partial(_draw, heading, fitted.entry.routes, [(c.size, c.cuts, _curves(c)) for c in crossovers]),
        "Median time against batch, where the table changes its route.",
        [_as_text(crossovers)],
    )
