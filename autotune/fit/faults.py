"""What a table must keep out of: around a route's faults, and past the device's memory."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

from autotune.analysis.timings import Shape
from autotune.core.boxes import Box, join_touching
from autotune.core.measurements import FAULTY, OUT_OF_MEMORY, TIMED, Cell
from autotune.core.names import STOCK
from autotune.core.notes import Note
from autotune.core.problem import Problem
from autotune.core.spans import Span

# A route that fails so erratically loses the whole of that rule, or all of its rules.
MAX_PIECES, MAX_RULES = 24, 200

_Sizes = Collection[tuple[int, int]]  # n and batch
_Rules = Sequence[tuple[Box, str]]


def _between(value: int, sound: Collection[int]) -> Span:
    """The values around this one, short of the nearest sound ones."""
    below, above = (each for each in sound if each < value), (each - 1 for each in sound if each > value)
    return Span(max(below, default=0) + 1, min(above, default=None))


def _regions(faulty: _Sizes, sound: _Sizes) -> Iterator[Box]:
    """A fault's real edge lies anywhere before the next sound shape, so the region goes all the way there."""
    batches_at = defaultdict(list)
    for n, batch in sound:
        batches_at[n].append(batch)
    firsts: dict[Box, tuple[int, int]] = {}  # the fault with the least batch in each gap
    for n, batch in sorted(faulty, key=lambda shape: shape[::-1]):
        gap = (
            Box(Span(n, n), _between(batch, batches_at[n]))
            if n in batches_at
            else Box(_between(n, batches_at))
        )
        firsts.setdefault(gap, (n, batch))
    for gap, (n, least) in firsts.items():
        yield gap
        # A smaller batch that works at another size says nothing of a fault that comes with the batch.
        sizes = _between(n, {own for own, batch in sound if batch >= least})
        below = [batch for own, batch in sound if own in sizes and batch < least]
        yield Box(
            sizes, Span(gap.batch.low if n in batches_at else max(below, default=0) + 1, gap.batch.high)
        )


def failure_regions(cells: Sequence[Cell]) -> dict[tuple[str, str], dict[str, list[Box]]]:
    """By op and dtype, and then by route."""
    skipped = out_of_memory(cells)
    faulty: dict[tuple[str, str], set[Problem]] = defaultdict(set)
    for cell in cells:
        if cell.status in FAULTY and cell.route != STOCK and (cell.machine, cell.problem) not in skipped:
            faulty[cell.problem.op, cell.route].add(cell.problem)
    sound: dict[tuple[str, str], dict[str, set[tuple[int, int]]]] = defaultdict(lambda: defaultdict(set))
    for cell in cells:
        if cell.status in TIMED and (cell.problem.op, cell.route) in faulty:
            sound[cell.problem.op, cell.route][cell.problem.dtype].add(cell.problem.shape)
    found: dict[tuple[str, str], dict[str, list[Box]]] = defaultdict(dict)
    for (op, route), problems in faulty.items():
        for dtype, shapes in sound[op, route].items():
            # A fault in another dtype counts too, unless this one was seen to work there.
            own = {p.shape for p in problems if p.dtype == dtype or p.shape not in shapes}
            boxes = join_touching((box, route) for box in set(_regions(own, shapes - own)))
            found[op, dtype][route] = [box for box, _ in boxes]
    return found


def _without(box: Box, holes: Iterable[Box]) -> list[Box]:
    pieces = [box]
    for hole in holes:
        pieces = [rest for piece in pieces for rest in piece.without(hole)]
        if len(pieces) > MAX_PIECES:
            return []
    return pieces


def avoiding(failure_regions: Mapping[str, Sequence[Box]], rules: _Rules, fallback: _Rules) -> _Rules:
    """The rules, with those of `fallback` wherever a route would reach into a region where it fails."""
    if not any(box.meets(region) for box, route in rules for region in failure_regions.get(route, ())):
        return rules
    safe = []
    for box, route in rules:
        kept = _without(box, failure_regions.get(route, ()))
        given_up = box.without_all(kept)
        safe += [(piece, route) for piece in kept]
        safe += [(piece & own, other) for piece in given_up for own, other in fallback if piece.meets(own)]
    return join_touching(safe) if len(safe) <= MAX_RULES else fallback


def out_of_memory(cells: Iterable[Cell]) -> set[tuple[str, Problem]]:
    """The shapes that were skipped, each with its machine."""
    return {(c.machine, c.problem) for c in cells if c.status == OUT_OF_MEMORY and c.route == STOCK}


def within_memory(shapes: Sequence[Shape], cells: Sequence[Cell]) -> tuple[list[Shape], list[Note]]:
    """Without the skipped shapes and any as large, so that the range ends before them; and notes on it."""
    skipped, groups = out_of_memory(cells), defaultdict(list)
    for machine, problem in sorted(skipped):
        groups[machine, problem.op_and_dtype].append(problem)
    kept, notes = [shape for shape in shapes if (shape.machine, shape.problem) not in skipped], []
    for group, problems in groups.items():
        own = [shape.problem for shape in kept if (shape.machine, shape.problem.op_and_dtype) == group]
        largest = max((problem.largest_input for problem in own), default=0)
        # Where a much larger shape did fit, the memory was short only for a while.
        lasting = [problem for problem in problems if 2 * problem.largest_input > largest]
        note = f"the device ran out of memory on {len(problems)} of the shapes."
        if lasting:
            least = min(lasting, key=lambda problem: problem.largest_input)
            kept = [
                shape
                for shape in kept
                if (shape.machine, shape.problem.op_and_dtype) != group
                or shape.problem.largest_input < least.largest_input
            ]
            note += f" The range ends before n {least.n} with batch {least.batch}, for that reason."
        notes.append(Note(*group[1], note))
    return kept, notes
