"""The answer that every output opens with: at which batches MAGMA beats cuSOLVER. Light enough for `show`."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby

from autotune.analysis.timings import CLEAR, geometric_mean
from autotune.core.boxes import Box, join_touching
from autotune.core.names import ANY, DEFAULT_OP, DTYPES, MAGMA, STATES
from autotune.core.spans import Span
from autotune.core.table import Entry, Table
from autotune.report.document import Block, Paragraph, TextTable, counted, listed, ratio

_MAX_LISTED = 3
_MAX_IN_A_CELL = 12  # ranges of batches


def in_order(entries: Iterable[Entry]) -> list[Entry]:
    """The default op first, and the real dtypes before the complex ones."""
    ranks = {dtype: rank for rank, dtype in enumerate(DTYPES)}
    return sorted(entries, key=lambda e: (e.op != DEFAULT_OP, e.op, ranks.get(e.dtype, len(ranks)), e.dtype))


def cards(table: Table) -> str:
    return listed(dict.fromkeys(machine.name for machine in table.machines)) or "an unnamed machine"


def _where_magma_wins(entry: Entry, state: str) -> list[Box]:
    rules = entry.rules[state]
    boxes = [rule.box for rule in rules if rule.route == MAGMA]
    boxes += Box().without_all(rule.box for rule in rules) if entry.otherwise == MAGMA else []
    return [box for box in boxes if box.meets(entry.range.box)]


def _batches(boxes: Sequence[Box]) -> str:
    """Of boxes that all hold one range of n."""
    if len(boxes) > _MAX_IN_A_CELL:
        return f"{len(boxes)} ranges"
    joined = join_touching((Box(batch=box.batch, others=box.others), MAGMA) for box in boxes)
    ordered = sorted((box for box, _ in joined), key=lambda box: (box.batch.low, box.variant))
    texts = (f"{box.batch} ({box.variant})" if box.variant else str(box.batch) for box in ordered)
    return "; ".join(texts) or "never"


def _rows(entry: Entry, states: Sequence[str]) -> Iterator[tuple[str, ...]]:
    """One for each range of n, as far as n was measured."""
    measured, wins = entry.range.box.n, [_where_magma_wins(entry, state) for state in states]
    starting: dict[int, list[tuple[int, Box]]] = defaultdict(list)
    edges = {measured.low}
    for column, boxes in enumerate(wins):
        for box in boxes:
            starting[(box.n & measured).low].append((column, box))
            edges |= {(box.n & measured).low, (box.n.high or 0) + 1}
    cells: dict[int, tuple[str, ...]] = {}
    held: list[tuple[int, Box]] = []
    for n in sorted(edge for edge in edges if edge in measured):
        held = [(column, box) for column, box in held if n in box.n] + starting[n]
        cells[n] = tuple(_batches([box for own, box in held if own == column]) for column in range(len(wins)))
    lows = [next(alike) for _, alike in groupby(cells, cells.__getitem__)]
    for low, high in zip(lows, [*(each - 1 for each in lows[1:]), measured.high], strict=True):
        yield str(Span(low, high)), *cells[low]


def grid(entries: Sequence[Entry]) -> TextTable:
    """For one op. Timings that have no state get one column."""
    has_states = any(e.depends_on_state or set(e.evidence.get("all_shapes", ())) != {ANY} for e in entries)
    states = STATES if has_states else (ANY,)
    rows = [
        ("" if index else entry.dtype, *row)
        for entry in entries
        for index, row in enumerate(_rows(entry, states))
    ]
    return TextTable(("dtype", "n", *(f"{s} state" if has_states else "batches" for s in states)), rows)


def by_op(table: Table) -> dict[str, list[Entry]]:
    return {op: list(own) for op, own in groupby(in_order(table.entries.values()), lambda entry: entry.op)}


def for_op(table: Table, entries: Sequence[Entry]) -> list[Block]:
    title = f"The batches at which MAGMA beats cuSOLVER, for {entries[0].op} on {cards(table)}:"
    return [Paragraph(title), grid(entries)]


def gains_of(dispatch: Table) -> dict[str, float]:
    gains = {f"{e.op} {e.dtype}": e.figure("gain") for e in in_order(dispatch.entries.values())}
    return {name: gain for name, gain in gains.items() if gain}


def gains_speed(dispatch: Table) -> bool:
    gains = gains_of(dispatch).values()
    return bool(gains) and geometric_mean(gains) > 1


def some(names: Iterable[str], noun: str) -> str:
    names = list(dict.fromkeys(names))
    return listed(names) if len(names) <= _MAX_LISTED else counted(len(names), noun)


def for_speed(dispatch: Table) -> str:
    gains, baseline = gains_of(dispatch), listed(dict.fromkeys(e.baseline for e in dispatch.entries.values()))
    if not gains_speed(dispatch):
        return f"dispatch.json gains nothing over {baseline}."
    is_short = len(gains) <= _MAX_LISTED
    named = list(gains) if is_short else [pick(gains, key=gains.__getitem__) for pick in (min, max)]
    each = listed(f"{ratio(gains[name])} for {name}" for name in named)
    losers = [name for name, gain in gains.items() if gain * CLEAR < 1]
    loss = f" It loses for {some(losers, 'entry')}." * bool(losers)
    span = each if is_short else f"between {each}"
    return f"For speed, use dispatch.json. Over {baseline} it gains {span}.{loss}"


def answer(table: Table | None, dispatch: Table | None) -> list[Block]:
    """The first op's thresholds, what brings the slow state, and what the other table gains."""
    blocks: list[Block] = []
    if table and (ops := by_op(table)):
        blocks += for_op(table, next(iter(ops.values())))
        blocks += [Paragraph(table.on_histories)] if table.on_histories else []
    return blocks + ([Paragraph(for_speed(dispatch))] if dispatch else [])
