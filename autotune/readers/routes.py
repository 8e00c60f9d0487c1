"""Once a whole file is read: which of its routes ran on a GPU, and which stand for a library or for stock."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace

from autotune.core.names import PREFERENCES, STOCK
from autotune.ops.registry import OWN_NAMES, timed_route
from autotune.readers import mentions
from autotune.readers.rows import Timing

_TORCH = re.compile(
    r"(?:stock |native )?(?:py)?torch(?:\.linalg(?:\.\w+)?)?(?:[ _](?:latency|eager|native))?"
)


def without_the_cpu(timings: Sequence[Timing], asked_for: Collection[str], notes: list[str]) -> list[Timing]:
    """A table chooses among one device's routes. A file of CPU timings alone is read as it is."""
    kept = [t for t in timings if not t.is_cpu_row and (not t.is_cpu_route or t.route in asked_for)]
    if not kept:
        return list(timings)
    if lines := [timing.line for timing in timings if timing.is_cpu_row]:
        notes.append(
            f"{len(lines)} timings on lines {min(lines)} to {max(lines)} are said to be of the CPU, and "
            "were left out. To fit them, give them a file of their own."
        )
    if names := sorted({t.route for t in timings if t.is_cpu_route and not t.is_cpu_row} - set(asked_for)):
        notes.append(f"Left out as no GPU route: {', '.join(names)}. To keep one, name it in --routes.")
    return kept


def named_by_library(timings: Sequence[Timing], asked_for: Collection[str], notes: list[str]) -> list[Timing]:
    """`old_magma` becomes `magma` if it is that library's only route, so that there can be thresholds."""
    own_names = OWN_NAMES - set(PREFERENCES)
    routes = defaultdict(set)
    for pair, route in {(timing.problem.op_and_dtype, timing.route) for timing in timings}:
        if route not in own_names and (library := mentions.library_in(route)):
            routes[pair, library].add(route)
    renamed = {
        (pair, route): library
        for (pair, library), (route, *others) in routes.items()
        if not others and route != library and route not in asked_for
    }
    if changes := sorted({f"'{route}' as {library}" for (_, route), library in renamed.items()}):
        notes.append(f"Routes are named by their library: {', '.join(changes)}.")
    return [
        replace(timing, route=library)
        if (library := renamed.get((timing.problem.op_and_dtype, timing.route)))
        else timing
        for timing in timings
    ]


def with_torch_as_stock(
    timings: Sequence[Timing], asked_for: Collection[str], notes: list[str]
) -> list[Timing]:
    """People time their own kernel beside a column that they call `Torch`."""
    routes = {timing.route for timing in timings}
    named = [route for route in routes if _TORCH.fullmatch(route)]
    if len(named) != 1 or STOCK in routes or named[0] in asked_for:
        return list(timings)
    notes.append(f"The route '{named[0]}' is taken as {STOCK} PyTorch, which is the baseline.")
    return [replace(timing, route=STOCK) if timing.route == named[0] else timing for timing in timings]


def note_those_past_limits(timings: Sequence[Timing], notes: list[str]) -> None:
    """A route with the name of one of ours is taken to be it, and no rule may take it past its limits."""
    lines = defaultdict(list)
    for timing in timings:
        if not timed_route(timing.problem.op, timing.route).takes(timing.problem):
            lines[(*timing.problem.op_and_dtype, timing.route)].append(timing.line)
    for (op, dtype, route), own in lines.items():
        bounds = timed_route(op, route).limits_for(dtype).bounds
        limits = ", ".join(axis.describe(span) for axis, span in bounds.items())
        notes.append(
            f"{len(own)} timings of {route} for {op} {dtype}, from line {own[0]}, lie past the limits within "
            f"which autotune runs that route ({limits}), so no rule "
            "chooses it there. To fit them all, give the route another name, and keep that with --routes."
        )
