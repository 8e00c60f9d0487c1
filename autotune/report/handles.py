"""The report's section on the handle effect."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import partial
from statistics import median

from matplotlib.patches import Patch

from autotune.analysis.effect import FELT, UNEXPLAINED, Sentinels
from autotune.core.measurements import SENTINEL, TIMED, Cell, Machine, Measurements, handles_in
from autotune.core.names import CUSOLVER, FAST, MAGMA, PREFERENCES, SLOW, STOCK
from autotune.core.problem import Problem
from autotune.report import drawing
from autotune.report.document import Block, Fold, Heading, Paragraph, Picture, TextTable, microseconds, ratio

_CAUSE = (
    "PyTorch makes a MAGMA queue for every call, and the queue allocates 1,572,816 bytes past PyTorch's "
    "cache. The driver serves that from a 2 MiB block. If a block that is already mapped has room, the "
    "allocation is nearly free: the fast state. If none has, every call maps and unmaps one: the slow state. "
    "A cuSOLVER handle takes some of that room, and so does any other small allocation. The probe times that "
    "one allocation."
)
_MEANINGS = {
    "fresh": "nothing",
    "created": "one cuSOLVER handle, unused",
    "used": "a MAGMA inverse, then a cuSOLVER one",
    "destroyed": "three handles, destroyed again",
    "threads": "three live threads that each called cuSOLVER",
    "allocated": "no handle; 3 × 128 KiB allocated",
    "pinned:fast": "every route loaded; room kept in a block",
    "pinned:slow": "every route loaded; that room taken",
}


def sentinels_of(run: Measurements, machine: Machine) -> dict[str, Sentinels]:
    """By op."""
    cells = defaultdict(list)
    for cell in run.cells:
        if cell.machine == machine.id and cell.use == SENTINEL and cell.status in TIMED:
            cells[cell.problem.op].append(cell)
    return {op: Sentinels(own) for op, own in cells.items()}


def _showcase(sentinels: Sentinels) -> Problem:
    """Of the shapes under the named histories, the first that feels the state, or else the 2021 report's."""
    named = (
        sorted({cell.problem for cell in sentinels.cells if not cell.pinned and cell.route in PREFERENCES})
        or sentinels.problems
    )
    slowdowns = sentinels.slowdowns().get(MAGMA, {})
    return next((problem for problem in named if slowdowns.get(problem, 0) >= FELT), named[0])


def _cells(sentinels: Sentinels, problem: Problem, route: str) -> list[Cell]:
    return [cell for cell in sentinels.cells if cell.problem == problem and cell.route == route]


def largest_slowdown(sentinels: Sentinels) -> float:
    return max((each for ratios in sentinels.slowdowns().values() for each in ratios.values()), default=1.0)


def verdict(sentinels: Sentinels) -> str | None:
    """One sentence on whether this machine has the effect in one op."""
    if not sentinels.cells:
        return None
    slowdowns = sentinels.slowdowns()
    route = (
        MAGMA
        if MAGMA in slowdowns
        else max(slowdowns, key=lambda r: max(slowdowns[r].values()), default=MAGMA)
    )
    problem, ratios = _showcase(sentinels), slowdowns.get(route, {})
    if not ratios:  # nothing was pinned, so compare the histories as they fell
        times = {
            s: [median(c.samples) for c in _cells(sentinels, problem, route) if c.state == s]
            for s in (FAST, SLOW)
        }
        ratios = {problem: median(times[SLOW]) / median(times[FAST])} if all(times.values()) else {}
    if not ratios:
        return "No handle effect was seen: no route was found in both states. Both get the same rules."
    if ratios.get(problem, 0) < FELT:
        problem = max(ratios, key=lambda p: ratios[p])
    if ratios[problem] < FELT and not sentinels.routes_that_feel():
        return (
            f"This machine shows no handle effect for {problem.op} on the sentinel shapes: {route} is at "
            f"most {ratio(ratios[problem])} slower in the slow state. Both states get the same rules."
        )
    return f"The slow state makes {route} {ratio(ratios[problem])} slower ({problem})."


def _draw(rows: Sequence[tuple[str, str, float, float]], heading: str, route: str) -> bytes:
    looks = {FAST: (drawing.BLUE, ""), SLOW: (drawing.ORANGE, "//")}
    with drawing.canvas(heading, 1, 2, (10.4, 1.3 + 0.27 * len(rows))) as (figure, panels):
        for axes, column, label in zip(panels[0], (2, 3), (f"{route} (µs)", "the probe (µs)"), strict=True):
            bars = axes.barh(
                [row[0] for row in rows], [row[column] for row in rows], edgecolor="white",
                color=[looks[row[1]][0] for row in rows], hatch=[looks[row[1]][1] for row in rows],
            )  # fmt: skip
            axes.bar_label(bars, fmt="%.0f", padding=2)
            axes.invert_yaxis()
            axes.margins(x=0.08)
            axes.set_xlabel(label)
        keys = [
            Patch(facecolor=c, hatch=h, edgecolor="white", label=f"{s} state") for s, (c, h) in looks.items()
        ]
        figure.legend(handles=keys, loc="outside upper center", ncols=2, frameon=False)
        return drawing.png(figure)


def _by_history(sentinels: Sentinels, card: str) -> list[Block]:
    problem = _showcase(sentinels)
    route = MAGMA if _cells(sentinels, problem, MAGMA) else STOCK
    order = {name: index for index, name in enumerate(_MEANINGS)}
    cells = {cell.history: cell for cell in _cells(sentinels, problem, route) if cell.state and cell.probes}
    against_pinned = sentinels.against_pinned()
    bars, rows = [], []
    for history in sorted(cells, key=lambda name: (order.get(name, 3.5), len(name), name)):
        cell = cells[history]
        times = [sentinels.time(problem, name, history) for name in (MAGMA, CUSOLVER, STOCK)]
        meaning = _MEANINGS.get(history, f"{handles_in(history) or history} handles, unused")
        bars.append(
            (history, str(cell.state), sentinels.time(problem, route, history) or 0.0, median(cell.probes))
        )
        rows.append(
            (history, meaning, cell.state, microseconds(median(cell.probes)), *map(microseconds, times),
             ratio(against_pinned.get((history, problem))))
        )  # fmt: skip
    if not rows:
        return []
    columns = (
        "history",
        "what the process did first",
        "state",
        "probe µs",
        "magma µs",
        "cusolver µs",
        "stock µs",
    )
    return [
        Picture(
            partial(_draw, bars, f"{problem}, on {card}", route),
            "Each named history ran in a process of its own.",
        ),
        TextTable((*columns, "magma over pinned"), rows),
    ]


def _plug_ins(sentinels: Sentinels) -> list[Block]:
    """They alone are timed under the named histories, beside the preferences."""
    cells = [cell for cell in sentinels.cells if not cell.pinned and cell.route not in PREFERENCES]
    columns = list(dict.fromkeys((cell.problem, cell.route) for cell in cells))
    rows = [
        (history, *(microseconds(sentinels.time(*column, history)) for column in columns))
        for history in dict.fromkeys(cell.history for cell in cells)
    ]
    titles = (f"{route}, {problem.without_op}" for problem, route in columns)
    return [TextTable(("history", *titles), rows, "Plug-in routes under each history, in µs")] if rows else []


def _checks(sentinels: Sentinels) -> list[Block]:
    blocks: list[Block] = []
    compared, unexplained = sentinels.against_pinned(), sentinels.unexplained()
    if unexplained:
        listed = "; ".join(
            f"{name} at {problem}: {ratio(value)}" for (name, problem), value in unexplained.items()
        )
        text = f"Histories differ by more than their state explains. MAGMA over its pinned time: {listed}."
        blocks.append(Paragraph(text, warning=True))
    elif compared:
        blocks.append(
            Paragraph(
                f"The state explains the histories: in all {len(compared)} comparisons on the sentinel "
                f"shapes, MAGMA takes {ratio(min(compared.values()))} to {ratio(max(compared.values()))} its "
                f"time in the same state pinned (allowed: {ratio(UNEXPLAINED)} either way). Each time is "
                "first divided by its process's cuSOLVER time, since processes differ in speed."
            )
        )
    if wrong := sentinels.wrongly_declared():
        text = f"Declared not to feel the state, but did, and so timed in both: {', '.join(sorted(wrong))}."
        blocks.append(Paragraph(text, warning=True))
    if slowdowns := sentinels.slowdowns():
        titles = [p.without_op for p in sentinels.problems]
        rows = [
            (route, *(ratio(ratios.get(p)) for p in sentinels.problems))
            for route, ratios in slowdowns.items()
        ]
        blocks.append(
            TextTable(("route", *titles), rows, "Each route's time in the slow state over the fast")
        )
    return blocks


def _reach(by_op: Mapping[str, Sentinels]) -> list[Block]:
    rows = []
    for op, sentinels in by_op.items():
        slowdowns = sentinels.slowdowns()
        for dtype in dict.fromkeys(cell.problem.dtype for cell in sentinels.cells):
            worst = (
                max(
                    (value for p, value in slowdowns.get(route, {}).items() if p.dtype == dtype), default=None
                )
                for route in (STOCK, MAGMA, CUSOLVER)
            )
            rows.append((op, dtype, *map(ratio, worst)))
    text = (
        "What it reaches: the time pinned slow over pinned fast, on the sentinel shape where that is largest."
    )
    return [Paragraph(text), TextTable(("op", "dtype", STOCK, MAGMA, CUSOLVER), rows)]


def blocks(run: Measurements) -> list[Block]:
    found: list[Block] = [Paragraph(_CAUSE)]
    for machine in run.machines:
        by_op = sentinels_of(run, machine)
        found += [Heading(machine.name)] if len(run.machines) > 1 else []
        found += [] if by_op else [Paragraph("These timings include no handle histories to compare.")]
        found += _reach(by_op) if any(sentinels.slowdowns() for sentinels in by_op.values()) else []
        for op, sentinels in by_op.items():
            own = [
                Paragraph(str(verdict(sentinels))),
                *_by_history(sentinels, machine.name),
                *_plug_ins(sentinels),
                *_checks(sentinels),
            ]
            found += [Fold(op, own)] if len(by_op) > 1 else own
    return found
