"""The report's first picture: MAGMA and cuSOLVER over n and batch, and where the state changes the winner."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from matplotlib.lines import Line2D

from autotune.core.names import CUSOLVER, MAGMA, SLOW, THRESHOLDS
from autotune.fit.entries import Fitted
from autotune.fit.tables import Fit
from autotune.report import drawing, thresholds
from autotune.report.document import Picture, shortened

_MAX_PANELS = 4
_FLIP = "the state changes the winner"
_LOOKS: dict[str, dict[str, Any]] = {
    "cuSOLVER wins": {"color": drawing.BLUE, "marker": "o", "markersize": 3, "markeredgewidth": 0},
    "MAGMA wins": {"color": drawing.ORANGE, "marker": "s", "markersize": 3, "markeredgewidth": 0},
    _FLIP: {"color": "#000", "marker": "D", "markersize": 5, "fillstyle": "none", "markeredgewidth": 0.7},
}


@dataclass(frozen=True)
class _Panel:
    dtype: str
    marks: Mapping[str, Sequence[tuple[int, int]]]  # by what they mean, the batch and n of each


def _panel(fitted: Fitted) -> _Panel:
    outcomes = [each for each in fitted.everywhere if each.state != SLOW or len(each.shape.times) == 1]
    wins = ([each.shape for each in outcomes if each.best_route == route] for route in (CUSOLVER, MAGMA))
    shapes = zip(_LOOKS, (*wins, [flip.shape for flip in fitted.tuned.flips]), strict=True)
    return _Panel(fitted.entry.dtype, {key: [s.problem.shape[::-1] for s in own] for key, own in shapes})


def _draw(heading: str, panels: Sequence[_Panel]) -> bytes:
    batches, sizes = zip(
        *(place for each in panels for own in each.marks.values() for place in own), strict=True
    )
    with drawing.canvas(heading, 1, len(panels), (min(10.4, 6.5 * len(panels)), 3.0)) as (figure, grid):
        for axes, panel in zip(grid.flat, panels, strict=True):
            for key, places in panel.marks.items():
                axes.plot(*zip(*places, strict=True), linestyle="", **_LOOKS[key])
            drawing.log_axis(axes, "x", min(batches) / 1.6, max(batches) * 1.6, max(3, 12 // len(panels)))
            drawing.log_axis(axes, "y", min(sizes) / 1.25, max(sizes) * 1.25, max_ticks=6)
            axes.set(xlabel="batch", ylabel="n")
            axes.set_title(shortened(panel.dtype), fontsize=9)
        larger: dict[str, Any] = {"markersize": 6}
        keys = {key: Line2D([], [], linestyle="", **look | larger) for key, look in _LOOKS.items()}
        drawing.legend(figure, keys)
        return drawing.png(figure)


def picture(fit: Fit) -> list[Picture]:
    """Of the op whose thresholds the report opens with."""
    table = fit.tables[THRESHOLDS]
    fitted = {each.entry.op + each.entry.dtype: each for each in fit.fitted if each.task.kind == THRESHOLDS}
    entries = next(iter(thresholds.by_op(table).values()), [])[:_MAX_PANELS]
    panels = [_panel(fitted[entry.op + entry.dtype]) for entry in entries]
    if not any(any(panel.marks.values()) for panel in panels):
        return []
    caption = (
        "Each mark is a timed shape, and shows the faster library, in the fast state where there are two. "
        "A diamond marks a shape on which a second timing has confirmed that the slow state turns that round."
    )
    return [Picture(partial(_draw, drawing.subject(entries, thresholds.cards(table)), panels), caption)]
