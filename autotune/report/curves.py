"""The curve of rules against regret, with its knee."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial

from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from autotune.fit.entries import Fitted, Step
from autotune.report import drawing
from autotune.report.document import Picture, TextTable, ratio, shortened

_COLUMNS = 4
_RING = {"marker": "o", "markersize": 11, "fillstyle": "none", "linestyle": ""}

_Curves = dict[str, dict[str, tuple[Sequence[Step], int]]]  # by op and dtype, each with its knee


def _draw(heading: str, curves: _Curves) -> bytes:
    dtypes = list(dict.fromkeys(dtype for own in curves.values() for dtype in own))
    colours = {dtype: drawing.COLOURS[(1 + at) % len(drawing.COLOURS)] for at, dtype in enumerate(dtypes)}
    rows, columns = math.ceil(len(curves) / _COLUMNS), min(len(curves), _COLUMNS)
    with drawing.canvas(heading, rows, columns, (min(10.4, 6.5 * columns), 2.0 * rows + 0.7)) as (
        figure,
        panels,
    ):
        for axes in panels.flat[len(curves) :]:
            axes.remove()
        for axes, (op, own) in zip(panels.flat, curves.items(), strict=False):
            for dtype, (steps, knee) in own.items():
                fitted = [step.fitted_regret for step in steps]
                axes.plot(fitted, ":", color=colours[dtype], linewidth=1)
                axes.plot([step.regret for step in steps], ".-", color=colours[dtype])
                axes.plot(knee, steps[knee].regret or fitted[knee], color=colours[dtype], **_RING)
            axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
            axes.margins(0.08, 0.12)
            axes.set(title=shortened(op), xlabel="rules", ylabel="regret")
        keys = {shortened(dtype): Line2D([], [], color=colour) for dtype, colour in colours.items()}
        keys["on the fitted shapes"] = Line2D([], [], color="#222", linestyle=":")
        keys["the knee"] = Line2D([], [], color="#222", **_RING)  # type: ignore[arg-type]
        drawing.legend(figure, keys)
        return drawing.png(figure)


def picture(entries: Sequence[Fitted], card: str) -> Picture:
    curves: _Curves = {}
    rows = []
    for fitted in entries:
        op, dtype, knee = fitted.entry.op, fitted.entry.dtype, fitted.tuned.knee
        curves.setdefault(op, {})[dtype] = fitted.curve, knee
        rows.append((f"{op} {dtype}", knee, ", ".join(ratio(step.regret, 3) for step in fitted.curve)))
    return Picture(
        partial(_draw, drawing.subject((fitted.entry for fitted in entries), card), curves),
        "Held-out regret for each number of rules. From the knee on, one more rule gains little.",
        [TextTable(("op", "knee", "held-out regret with 0, 1, 2 rules and so on"), rows, "Rules and regret")],
    )
