"""An old table against a new one and its timings: what `autotune compare` prints."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import product
from typing import Any

from autotune.analysis import eligibility, scoring
from autotune.analysis.timings import Shape, geometric_mean, routes_in, shapes_of
from autotune.core.axes import Option, Size, in_order
from autotune.core.boxes import Box, join_touching
from autotune.core.fingerprint import changes
from autotune.core.measurements import FAULTY, Measurements
from autotune.core.names import ANY, STATES, STOCK, route_label
from autotune.core.notes import Note, said_once
from autotune.core.problem import Problem
from autotune.core.table import Entry, Rule, Table
from autotune.errors import AutotuneError
from autotune.ops.registry import timed_route
from autotune.storage.records import encode_box


def _uncovered(box: Box, rules: Sequence[Rule]) -> list[Box]:
    return box.without_all(rule.box for rule in rules)


def _choices(old: Entry, new: Entry, state: str, within: Box) -> Iterator[tuple[Box, tuple[str, str]]]:
    """Boxes that hold every change inside `within`, each with its old and its new route."""
    kept = {*old.rules[state]} & {*new.rules[state]}  # no other rule meets those
    gone, added = ([rule for rule in each.rules[state] if rule not in kept] for each in (old, new))
    for box, route in ((rule.box & within, rule.route) for rule in gone if rule.box.meets(within)):
        yield from ((box & r.box, (route, r.route)) for r in added if box.meets(r.box))
        yield from ((rest, (route, new.otherwise)) for rest in _uncovered(box, added))
    for rule in added:
        rests = _uncovered(rule.box & within, gone) if rule.box.meets(within) else []
        yield from ((rest, (old.otherwise, rule.route)) for rest in rests)
    if old.otherwise != new.otherwise:
        rests = _uncovered(within, [*old.rules[state], *new.rules[state]])
        yield from ((rest, (old.otherwise, new.otherwise)) for rest in rests)


def _is_covered(box: Box, entries: Sequence[Entry]) -> bool:
    """Whether any call lies in the box and in these ranges. Only its least corners need a look."""
    axes = in_order(axis.declared for axis, _ in box.others)
    sizes = {axis: box.span(axis).low for axis in axes if isinstance(axis, Size)}
    options = {axis: axis.values[box.span(axis).low] for axis in axes if isinstance(axis, Option)}
    corners = (
        Problem("", "", n, box.batch.low, [*zip(sizes, others, strict=True), *options.items()])
        for n in {box.n.low, box.n.low + 1, *sizes.values()}
        for others in product(*({low, low + 1, n} for low in sizes.values()))
    )
    return any(corner in box and all(corner in entry.range for entry in entries) for corner in corners)


def moves(old: Entry, new: Entry) -> list[tuple[Box, tuple[str, str], tuple[str, ...]]]:
    """Inside both ranges, the boxes whose route has changed, each with the states in which it has."""
    within = old.range.box & new.range.box
    states: dict[tuple[Box, tuple[str, str]], list[str]] = defaultdict(list)
    for state in () if within.empty else (*STATES, ANY):
        changed = ((box, pair) for box, pair in _choices(old, new, state, within) if pair[0] != pair[1])
        for move in join_touching((box, pair) for box, pair in changed if _is_covered(box, (old, new))):
            states[move].append(state)
    return [(box, pair, tuple(own)) for (box, pair), own in states.items()]


def _move_figures(old: Entry, new: Entry, shapes: Sequence[Shape]) -> list[dict[str, Any]]:
    found = []
    for box, (was, now), states in moves(old, new):
        ratios = {
            (shape.machine, shape.problem, state): times[was] / times[now]
            for shape in shapes
            if shape.problem in box
            for state, times in shape.times.items()
            if state in states and was in times and now in times
        }
        cost = round(geometric_mean(ratios.values()), 4) if ratios else None
        timed = len({key[:2] for key in ratios})
        found.append(
            {**encode_box(box), "states": states, "old": was, "new": now, "shapes": timed, "cost": cost}
        )
    return sorted(found, key=lambda move: -(move["cost"] or 0))


def _never_tried(entry: Entry, shapes: Sequence[Shape], run: Measurements | None) -> set[str]:
    """The entry's routes that a program would still take, though these timings say nothing of them."""
    tried = {STOCK, *(cell.route for shape in shapes for cell in shape.cells)}
    unavailable = {label for machine in (run.machines if run else ()) for label in machine.unavailable}
    specs = (timed_route(entry.op, route) for route in set(entry.routes) - tried)
    return {spec.name for spec in specs if shapes and spec.is_own and spec.label not in unavailable}


def _scores(
    entry: Entry, shapes: Sequence[Shape], routes: Sequence[str], never_tried: Collection[str]
) -> dict[str, dict[str, Any]]:
    """A route that is gone, or was not timed there, gets stock's time, as it does in a program."""
    follow = scoring.follow(entry)

    def choose(shape: Shape, state: str) -> str:
        route = follow(shape, state)
        return route if route in (*shape.times[state], *shape.faulty, *never_tried) else STOCK

    return scoring.by_state(scoring.judge(choose, shapes, routes, entry.baseline))


def _range_text(entry: Entry) -> str:
    return f"n {entry.range.box.n}, batch {entry.range.box.batch}"


def _entry(
    old: Entry, new: Entry | None, shapes: Sequence[Shape], run: Measurements | None, notes: list[Note | str]
) -> dict[str, Any]:
    routes = sorted({*old.routes, *(new.routes if new else ())})
    never_tried = _never_tried(old, shapes, run) | (_never_tried(new, shapes, run) if new else set())
    if left_out := ", ".join(sorted(never_tried & old.chosen_routes)):
        notes.append(
            Note(
                old.op,
                old.dtype,
                f"NEW has no timings of {left_out}, so the shapes that take it are left out.",
            )
        )
    if new:
        for change, lone in (
            ("gone", set(old.routes) - set(new.routes) - never_tried),
            ("new", set(new.routes) - set(old.routes)),
        ):
            notes += [
                Note(old.op, old.dtype, f"{change} among the routes: {', '.join(sorted(lone))}.")
            ] * bool(lone)
        if _range_text(old) != _range_text(new):
            notes.append(
                Note(old.op, old.dtype, f"the range was {_range_text(old)}, and is now {_range_text(new)}.")
            )
    return {
        "op": old.op,
        "dtype": old.dtype,
        "moved": _move_figures(old, new, shapes) if new else [],
        "old": _scores(old, shapes, routes, never_tried),
        "new": _scores(new, shapes, routes, never_tried) if new else {},
    }


def _machine_changes(old: Table, new: Table) -> list[str]:
    """Each new machine against the old one that is most like it."""
    described = [machine.fingerprint for machine in old.machines] or [{}]
    nearest = (min((changes(each, m.fingerprint) for each in described), key=len) for m in new.machines)
    return list(dict.fromkeys(change for own in nearest for change in own))


def _shapes(run: Measurements, old: Iterable[Table]) -> Iterator[Shape]:
    """A route that the survey found broken has no cells, and fails everywhere."""
    routes = {
        (entry.op, route) for table in old for entry in table.entries.values() for route in entry.routes
    }
    broken: dict[tuple[str, str], set[str]] = defaultdict(set)  # by machine and op
    for machine, (op, route) in product(run.machines, routes):
        why = machine.unavailable.get(route_label(op, route))
        if why and why.status in FAULTY:
            broken[machine.id, op].add(route)
    for shape in shapes_of(run.cells):
        failing = broken[shape.machine, shape.problem.op]
        yield replace(shape, unusable=shape.unusable | failing, faulty=shape.faulty | failing)


def compare(pairs: Sequence[tuple[Table, Table]], run: Measurements | None) -> dict[str, Any]:
    """`pairs` has an old and a new table of each kind. Without timings there are only the moves."""
    by_pair = defaultdict(list)
    for shape in _shapes(run, (old for old, _ in pairs)) if run else ():
        by_pair[shape.problem.op_and_dtype].append(shape)
    entries: list[dict[str, Any]] = []
    notes: list[Note | str] = []
    for old, new in pairs:
        for age, lacking in (
            ("old", new.entries.keys() - old.entries),
            ("new", old.entries.keys() - new.entries),
        ):
            names = ", ".join(map(" ".join, sorted(lacking)))
            notes += [f"The {age} {old.kind}.json has no rules for {names}."] * bool(lacking)
        allowed = eligibility.for_table(old, run.machines if run else ())
        for pair in old.entries:
            if pair in new.entries or by_pair[pair]:
                shapes = allowed.marked(by_pair[pair], routes_in(by_pair[pair]))
                figures = _entry(old.entries[pair], new.entries.get(pair), shapes, run, notes)
                entries.append({"table": old.kind, **figures})
    if not entries:
        raise AutotuneError("OLD and NEW have no op and dtype in common.", "Sweep again with the old flags.")
    scores = [own for entry in entries for own in entry["old"].values()]
    return {
        "changes": _machine_changes(*pairs[0]),
        "timings": sorted({machine.origin for machine in run.machines}) if run else [],
        "entries": entries,
        "regret": max((own["regret"] for own in scores if "regret" in own), default=None),
        "failed": sum(max((own["failed"] for own in entry["old"].values()), default=0) for entry in entries),
        "notes": [*said_once(notes), *pairs[0][1].doubts],
    }
