"""What a user should know about how the timings were taken."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from statistics import median

from autotune.analysis.timings import CLEAR, Shape, ignores_state, spread_between_rounds
from autotune.core.measurements import (
    BUSY_GPU,
    DISTURBED_BECAUSE,
    FAILED,
    OUT_OF_MEMORY,
    SLOW_REFERENCE,
    THROTTLED,
    WRONG,
    Measurements,
    handles_in,
)
from autotune.core.names import FAST, SLOW, STATES, route_label
from autotune.core.notes import Note
from autotune.core.problem import Problem
from autotune.core.table import ON_HISTORIES, UNTRUSTED
from autotune.fit import faults
from autotune.ops.registry import OPS, timed_route

NOISY = 0.05  # between rounds; a quiet host stays under 2%
FEW_DISTURBED = 0.02  # of the shapes; any host has its moments
_HISTORIES = {
    "fresh": "a new process",
    "created": "an unused cuSOLVER handle",
    "used": "a cuSOLVER inverse",
    "destroyed": "3 destroyed handles",
    "threads": "3 threads that call cuSOLVER",
    "allocated": "3 small allocations",
}


def on_states(by_machine: Mapping[str, Sequence[Shape]], imported: Collection[str]) -> list[str]:
    timed = {
        machine: set(STATES) & {cell.state for shape in shapes for cell in shape.cells}
        for machine, shapes in by_machine.items()
    }
    states = set().union(*timed.values())
    if len(states) < len(STATES):
        cause = f"only the {states.pop()} state was timed" if states else "the timings have no state"
        return [f"{cause}, so the same rules serve both states."]
    return [
        note
        for machine, shapes in by_machine.items()
        if timed[machine] == states
        for note in _on_lone_routes(shapes, is_file=machine in imported)
    ]


def _on_lone_routes(shapes: Sequence[Shape], *, is_file: bool) -> list[str]:
    seen = defaultdict(set)
    for shape in shapes:
        for cell in shape.cells:
            seen[cell.route].add(cell.state)
    lone = [route for route in sorted(seen) if None not in seen[route] and seen[route] != set(STATES)]
    borrowed = [route for route in lone if ignores_state(shapes[0].problem.op, route)]
    barred = [route for route in lone if route not in borrowed]
    notes = []
    if borrowed and is_file:  # a sweep does this on purpose, having checked them on its sentinels
        notes.append(
            "timed in one state only, and known not to feel the state, so that timing serves for "
            f"both: {', '.join(borrowed)}."
        )
    if barred:
        notes.append(
            "timed in one state only, and may feel the state, so never chosen in the other: "
            f"{', '.join(barred)}."
        )
    return notes


def on_a_patch(op: str, dtype: str, left_out: Collection[str]) -> list[Note | str]:
    notes: list[Note | str] = []
    if op in OPS and (others := OPS[op].patch_through):
        notes.append(f"PyTorch has no switch for {op} as such. For a patch, time {' and '.join(others)}.")
    if unknown := sorted(route for route in left_out if not timed_route(op, route).is_own):
        text = f"left out, as not known to be in PyTorch: {', '.join(unknown)}. Add any to --routes."
        notes.append(Note(op, dtype, text))
    return notes


def on_noise(shapes: Sequence[Shape], names: Mapping[str, str]) -> list[str]:
    by_machine = defaultdict(list)
    for shape in shapes:
        by_machine[shape.machine].append(shape)
    spreads = {machine: spread_between_rounds(own) for machine, own in by_machine.items()}
    return [
        f"The timings from {names[machine]} are noisy: two rounds differ by {median(spread):.0%} at the "
        "median. Close thresholds and the effect of the state are uncertain; time again on a quiet host."
        for machine, spread in spreads.items()
        if len(spread) >= 20 and median(spread) > NOISY
    ]


def on_faults(run: Measurements) -> list[str]:
    what = {WRONG: "answered wrongly", FAILED: "failed", OUT_OF_MEMORY: "ran out of memory"}
    cells = run.swept_cells()
    skipped = faults.out_of_memory(cells)
    found: dict[tuple[str, str], dict[Problem, str]] = defaultdict(dict)
    for cell in cells:
        if cell.status in what and (cell.machine, cell.problem) not in skipped:
            found[route_label(cell.problem.op, cell.route), cell.status][cell.problem] = cell.note
    return [
        f"{label} {what[status]} on {len(notes)} of its shapes, and is not chosen there. "
        f"At {min(notes)}: {notes[min(notes)].rstrip('.')}."
        for (label, status), notes in sorted(found.items())
    ]


def on_disturbances(shapes: Sequence[Shape], names: Mapping[str, str]) -> list[str]:
    """For each machine: what still counts though it was disturbed."""
    notes = []
    for machine, total in Counter(shape.machine for shape in shapes).items():
        causes = Counter(s.disturbed for s in shapes if s.machine == machine and s.disturbed)
        if causes.total() > FEW_DISTURBED * total or causes.keys() & {BUSY_GPU, THROTTLED}:
            why = "; ".join(
                f"{DISTURBED_BECAUSE[cause]} for {count}" for cause, count in causes.most_common()
            )
            advice = (
                f"{UNTRUSTED} Sweep again when it is idle."
                if causes.total() - causes[SLOW_REFERENCE] > total / 2
                else "They are marked, and count less in the fit."
            )
            notes.append(
                f"On {names[machine]}, {causes.total()} of {total} shapes have only disturbed "
                f"timings ({why}). {advice}"
            )
    return notes


def on_ineligible_winners(shapes: Sequence[Shape], routes: Collection[str]) -> list[str]:
    faster = {
        route
        for shape in shapes
        for state, times in shape.times.items()
        for route in shape.ineligible & times.keys()
        if CLEAR * times[route] < min(shape.among(state, routes).values(), default=0)
    }
    return [
        f"dispatch.json passes over {', '.join(sorted(faster))} on some shapes where that is faster, since "
        "it would wait where stock does not, or answer otherwise."
    ] * bool(faster)


def _in_words(history: str) -> str:
    handles = handles_in(history)
    return f"{handles} cuSOLVER handle{'s' * (handles > 1)}" if handles else _HISTORIES.get(history, history)


def on_histories(run: Measurements) -> str | None:
    """Which handle histories brought the slow state. Each counts with the state that it mostly left."""
    states: dict[str, Counter[str]] = defaultdict(Counter)
    for cell in run.swept_cells():
        if cell.state and not cell.pinned:
            states[cell.history][cell.state] += 1
    if not states:
        return None
    slow = [_in_words(name) for name, seen in sorted(states.items()) if seen[SLOW] > seen[FAST]]
    if not slow:
        return f"{ON_HISTORIES}followed none of the {len(states)} handle histories that were tried."
    named = " or ".join(filter(None, [", ".join(slow[:-1]), slow[-1]]))
    return f"{ON_HISTORIES}followed {len(slow)} of {len(states)} handle histories: {named}."
