"""The picture of each shape's fastest route, and the one table of every op's gain."""

from __future__ import annotations

import math
from collections import defaultdict
from functools import partial

from autotune.core.names import DISPATCH
from autotune.fit.tables import Fit
from autotune.report import drawing, maps, thresholds
from autotune.report.document import Block, Paragraph, Picture, TextTable, ratio, shortened

_MAX_COLUMNS, _MAX_PANELS = 7, 14
_FEW_ENTRIES = 4  # up to here, each dtype has a panel

_Wins = dict[str, list[tuple[int, int]]]  # by route, the batch and n of the shapes that it won


def _draw(heading: str, panels_by_title: dict[str, _Wins]) -> bytes:
    routes = sorted({route for wins in panels_by_title.values() for route in wins})
    styles, count = drawing.styles(routes), len(panels_by_title)
    rows = math.ceil(count / _MAX_COLUMNS)
    columns = math.ceil(count / rows)
    with drawing.canvas(
        heading, rows, columns, (min(10.4, 6.5 * columns), 3.1 if rows == 1 else 3.5)
    ) as canvas:
        figure, panels = canvas
        for axes in panels.flat[count:]:
            axes.remove()
        batches, sizes = zip(
            *(p for wins in panels_by_title.values() for own in wins.values() for p in own), strict=True
        )
        for at, (axes, (title, wins)) in enumerate(zip(panels.flat, panels_by_title.items(), strict=False)):
            for route, places in wins.items():
                colour, marker = styles[route]
                size = 12 if count <= _FEW_ENTRIES else 5
                axes.scatter(*zip(*places, strict=True), s=size, c=colour, marker=marker, linewidths=0)
            drawing.log_axis(
                axes, "x", min(batches) / 1.6, max(batches) * 1.6, max_ticks=max(3, 12 // columns)
            )
            drawing.log_axis(axes, "y", min(sizes) / 1.25, max(sizes) * 1.25, max_ticks=6)
            is_left, is_lowest = at % columns == 0, at + columns >= count
            axes.tick_params(labelleft=is_left, labelbottom=is_lowest, labelsize=8)
            axes.set(xlabel="batch" * is_lowest, ylabel="n" * is_left)
            axes.set_title(shortened(title), fontsize=9)
        drawing.route_legend(figure, routes, styles)
        return drawing.png(figure)


def winners(fit: Fit) -> list[Block]:
    entries = [fitted for fitted in fit.fitted if fitted.task.kind == DISPATCH and fitted.everywhere]
    if len(entries) > _FEW_ENTRIES:
        first_dtype = min({f.entry.dtype for f in entries}, key=lambda dtype: (dtype != "float32", dtype))
        entries = [fitted for fitted in entries if fitted.entry.dtype == first_dtype][:_MAX_PANELS]
    dtypes = list(dict.fromkeys(fitted.entry.dtype for fitted in entries))
    panels: dict[str, _Wins] = {}
    for fitted in entries:
        state, title = maps.states_shown(fitted)[0], fitted.entry.op
        wins = panels[f"{title} {fitted.entry.dtype}" if dtypes[1:] else title] = defaultdict(list)
        for outcome in (outcome for outcome in fitted.everywhere if outcome.state == state):
            wins[outcome.best_route].append((outcome.shape.problem.batch, outcome.shape.problem.n))
    caption = "Each mark is a timed shape, a batch of matrices with n columns, and shows its fastest route"
    caption += "." if dtypes[1:] else f" in {''.join(dtypes)}."
    if not panels:
        return []
    heading = drawing.subject((fitted.entry for fitted in entries), thresholds.cards(fit.tables[DISPATCH]))
    return [Picture(partial(_draw, heading, panels), caption)]


def gains(fit: Fit) -> list[Block]:
    entries = fit.tables[DISPATCH].entries
    ops, dtypes = (list(dict.fromkeys(pair[axis] for pair in entries)) for axis in (0, 1))

    def cells(op: str, dtype: str) -> tuple[str, str]:
        entry = entries.get((op, dtype))
        gain, regret = (entry.figure(name) if entry else None for name in ("gain", "regret"))
        return ratio(gain), ratio(regret, 3)

    dtypes.sort(key=lambda dtype: not dtype.startswith("float"))
    columns = ("op", *(f"{dtype}: {name}" for dtype in dtypes for name in ("gain", "regret")))
    rows = [(op, *(cell for dtype in dtypes for cell in cells(op, dtype))) for op in ops]
    text = "These figures are held out, and each is from the state in which it is worse."
    if few := [" ".join(pair) for pair, entry in entries.items() if not entry.evidence["held_out"]]:
        text += f" With too few shapes to hold any out, they are of the fitted ones for {', '.join(few)}."
    return [Paragraph(text), TextTable(columns, rows)]
