"""From the rows of a file's tables to timings."""

from __future__ import annotations

import functools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

from autotune.core.axes import NRHS, UPPER, Axis, M, Value
from autotune.core.names import ANY, CPU, STATES
from autotune.core.problem import Problem
from autotune.ops.registry import OPS, ROUTES
from autotune.readers import mentions, numerals, times, vocabulary
from autotune.readers.header import TimeColumn
from autotune.readers.numerals import Numerals, is_number
from autotune.readers.subjects import Subjects, Title, ops_of_routes
from autotune.readers.table import Block, Progress, Row, RowError
from autotune.readers.times import NOT_TIMED
from autotune.readers.vocabulary import MICROSECONDS, UNITS_HINT

_Value = TypeVar("_Value")

LARGEST_N, LARGEST_BATCH = 2**20, 2**40
BATCH_HINT = "Add one, give shapes like (4, 32, 32), or put a line such as `batch 1` above the table."


@dataclass(frozen=True)
class Timing:
    line: int
    gpu: str
    problem: Problem
    route: str
    state: str | None
    microseconds: float | None  # None where the route failed
    variant: tuple[str, ...]
    is_cpu_route: bool  # by its name
    is_cpu_row: bool  # by its machine, its label or its table's title
    lacks_batch: bool


@dataclass(frozen=True)
class _Table:
    """What holds for all rows of a block."""

    block: Block
    title: Title
    columns: list[tuple[TimeColumn, float | None]]  # each with its unit, unless its cells carry their own
    has_unread_numbers: bool
    op_of_route: dict[str, str]
    methods: list[str]
    shares_an_op: bool


def _cell(row: Row, column: TimeColumn) -> str:
    return times.in_brackets(row[column.index]) if column.in_brackets else row[column.index]


def is_upper(cell: str) -> bool | None:
    word = vocabulary.plain(cell).lstrip("'").removesuffix(".0")
    if word not in (*vocabulary.IS_UPPER, *NOT_TIMED):
        raise ValueError(f"the factor is '{cell:.40}', and must be upper or lower, or true or false")
    return vocabulary.IS_UPPER.get(word)


def _only(values: set[_Value]) -> _Value | None:
    return next(iter(values)) if len(values) == 1 else None


def _units_in_cells(block: Block, column: TimeColumn) -> set[str]:
    cells = (times.number_and_unit(_cell(row, column)) for row in block.rows)
    return {unit for number, unit in cells if is_number(number)}


def _meant_as_time(column: TimeColumn) -> bool:
    return column.title.endswith((")", "]")) or column.name.startswith(tuple(s.name for s in ROUTES))


def _route(block: Block, title: Title, row: Row, column: TimeColumn) -> str:
    if block.header.long:
        return vocabulary.plain(row[block.header.roles["route"]])
    return (title.library or "") if column.name in ("time", "") else column.name


class RowReader:
    """`ops` and `dtypes` are the user's flags, which fill in for a column that the file lacks."""

    def __init__(
        self,
        blocks: Sequence[Block],
        delimiter: str,
        file_name: str,
        ops: Sequence[str],
        dtypes: Sequence[str],
        notes: list[str],
    ) -> None:
        self.notes = notes
        self._blocks = blocks
        self._subjects = Subjects(blocks, file_name, ops, dtypes, self.notes)
        rows = [(block.header, row) for block in blocks for row in block.rows]
        self._numerals = Numerals(
            (times.number_and_unit(_cell(row, column))[0] for header, row in rows for column in header.times),
            (row[header.roles.get(role)] for header, row in rows for role in ("n", "batch", "nrhs")),
            delimiter,
        )
        self._file_units = vocabulary.units_in(
            "\n".join([blocks[0].before, *(t for b in blocks for t in b.after)])
        )
        # Most rows repeat the same few words.
        self._ops_in = functools.cache(mentions.ops_in)
        self._dtypes_in = functools.cache(mentions.dtypes_in)
        self._device_in = functools.cache(mentions.device_in)

    def timings(self, progress: Progress) -> Iterator[Timing]:
        for block, title in zip(self._blocks, self._subjects.titles, strict=True):
            if block.header.repeated:
                raise RowError(block.line, f"two columns give the {block.header.repeated}", "Remove one.")
            table, row = self._table(block, title), block.rows[0]
            try:
                labels = numerals.as_sizes([each[block.header.roles["n"]].lstrip("'") for each in block.rows])
                for row, label in zip(block.rows, labels, strict=True):
                    progress(row.line)
                    yield from self._row(table, row, label)
            except ValueError as error:
                raise RowError(row.line, str(error)) from None

    def _table(self, block: Block, title: Title) -> _Table:
        columns, unread = self._columns(block)
        self.notes += [f"The column '{name}' has no unit of time, and was left out." for name in unread]
        names = [_route(block, title, block.rows[0], column) for column, _ in columns]
        if block.header.long:
            names = list({_route(block, title, row, column) for row in block.rows for column, _ in columns})
        elif "" in names:
            raise RowError(
                block.line, "there is a column of times, but none of routes", "Add a `route` column."
            )
        elif twice := next((name for name in names if names.count(name) > 1), None):
            raise RowError(block.line, f"two columns are named '{twice}'", "Rename or remove one.")
        if any(map(self._subjects.device_of_route, names)):  # then the title cannot speak for the whole table
            title = replace(title, device=None)
        on_gpu = [name for name in names if self._subjects.device_of_route(name) != CPU] or names
        op_of_route, methods = ops_of_routes(on_gpu)
        shares_an_op = len(op_of_route) == len(on_gpu) and len(set(op_of_route.values())) == 1
        if shares_an_op:
            op_of_route = dict.fromkeys(names, op_of_route[on_gpu[0]])
        return _Table(block, title, columns, bool(unread), op_of_route, methods, shares_an_op)

    def _columns(self, block: Block) -> tuple[list[tuple[TimeColumn, float | None]], list[str]]:
        """The columns of times with their units, and the titles of those that hold other numbers."""
        header = block.header
        # Compare names the unit below its table; people name it above theirs.
        near = vocabulary.units_in("\n".join(block.after) if block.is_compare else block.before)
        from_prose = _only(near) or _only(self._file_units)
        any_in_header = any(column.microseconds for column in header.times)
        columns, unread = [], []
        units_of = {column: _units_in_cells(block, column) for column in header.times}
        any_in_cells = any(units & MICROSECONDS.keys() for units in units_of.values())
        for column, cell_units in units_of.items():
            if column.microseconds or "unit" in header.roles or cell_units & MICROSECONDS.keys():
                columns.append((column, column.microseconds))
            elif not header.long and "" not in cell_units:
                continue  # words, or ratios such as 1.4x
            elif from_prose and not any_in_header and (not header.long or "_" not in column.title):
                columns.append((column, from_prose))
            elif (any_in_header or any_in_cells) and not _meant_as_time(column):
                unread.append(column.title)
            else:
                raise RowError(
                    block.line, f"the column '{column.title}' has no known unit of time", UNITS_HINT
                )
        return columns, unread

    def _op(self, table: _Table, row: Row, label: str, route: str) -> str:
        """From its column, its shape's label, its route's name, the title, the flag, or the default."""
        if "op" not in table.block.header.roles:
            return _only(self._ops_in(label)) or self._subjects.op(
                table.title, table.op_of_route.get(route), table.methods, table.shares_an_op, row.line
            )
        if not (cell := row[table.block.header.roles["op"]]):
            raise ValueError("the op is missing")
        return mentions.op_named_in_words(cell)

    def _dtype(self, table: _Table, row: Row, words: str, route: str) -> str:
        if "dtype" not in table.block.header.roles:
            return self._subjects.dtype(
                table.title, self._dtypes_in(words) or self._dtypes_in(route), row.line
            )
        if not (cell := row[table.block.header.roles["dtype"]]):
            raise ValueError("the dtype is missing")
        return vocabulary.dtype_named(cell)

    def _shape(self, table: _Table, row: Row, label: str) -> tuple[int, int | None, str]:
        """n, the batch unless nothing speaks of one, and the label's other words."""
        roles, title = table.block.header.roles, table.title
        if not label:
            raise ValueError("n is missing")
        shape = vocabulary.shape_in(label)
        n, batch, words = shape or (self._numerals.count(label, "n"), None, "")
        if "batch" in roles:
            stated = self._numerals.batch(row[roles["batch"]].lstrip("'"))
            if batch not in (None, stated):
                raise ValueError(f"the shape '{label}' does not have batch {stated}")
            batch = stated
        elif (
            batch is None
            and len(title.batches) == 1
            and not (shape and label.startswith(("(", "[", "torch")))
        ):
            (batch,) = title.batches
        elif batch is None and shape:
            batch = 1
        elif batch is None and (title.is_batched or table.has_unread_numbers):
            raise RowError(table.block.line, "there is no batch column", BATCH_HINT)
        if not (1 <= n <= LARGEST_N and (batch is None or 1 <= batch <= LARGEST_BATCH)):
            raise ValueError(f"n must be from 1 to {LARGEST_N}, and batch from 1 to {LARGEST_BATCH}")
        return n, batch, words

    def _rows(self, cell: str, in_label: int | None, n: int, *, must_be_square: bool) -> int:
        rows = (in_label or n) if cell in NOT_TIMED else self._numerals.count(cell, "m")
        if must_be_square and rows != n:
            raise ValueError(
                f"the matrix has {rows} rows and {n} columns, and only square ones can be fitted"
            )
        if in_label not in (None, rows) or rows > LARGEST_N:
            raise ValueError(f"m must be from 1 to {LARGEST_N}, and agree with the shape")
        return rows

    def _nrhs(self, cell: str, n: int) -> int | None:
        if cell in NOT_TIMED:
            return None
        nrhs = n if cell == "n" else self._numerals.count(cell.lstrip("'"), "nrhs")
        if nrhs > LARGEST_N:
            raise ValueError(f"nrhs must be from 1 to {LARGEST_N}")
        return nrhs

    def _problem(
        self, table: _Table, row: Row, label: str, op: str, route: str
    ) -> tuple[Problem, list[str], bool]:
        """Also the settings that it does not hold, and whether its batch had to be assumed."""
        roles, axes, settings = table.block.header.roles, OPS[op].axes if op in OPS else (), {}
        try:
            if NRHS in axes and (sides := vocabulary.right_hand_sides_in(label[:200])):
                label, settings["nrhs"] = sides[0].strip(" ,"), str(sides[1])
            label, in_label = vocabulary.rows_in(label) if M in axes else (label, None)
            n, batch, words = self._shape(table, row, label)
            rows = self._rows(row[roles.get("m")].lstrip("'"), in_label, n, must_be_square=M not in axes)
        except ValueError as error:
            raise ValueError(f"{error}{'' if op in OPS else f' (the op is {op:.40})'}") from None
        dtype = self._dtype(table, row, words, route)
        in_words, words = vocabulary.settings_in(words)
        if UPPER in axes and len(flags := re.findall(r"\b(?:true|false)\b", words)) == 1:
            in_words.setdefault("upper", flags[0])  # among a call's arguments, where it has no name
        settings |= in_words | {role: row[roles[role]].lower() for role in ("nrhs", "upper") if role in roles}
        nrhs = self._nrhs(settings.pop("nrhs", ""), n) if NRHS in axes else None
        upper = is_upper(settings.pop("upper", "")) if UPPER in axes else None
        values: dict[Axis, Value | None] = {NRHS: nrhs, UPPER: upper, M: rows if M in axes else None}
        return Problem(op, dtype, n, batch or 1, values), [words, *settings.values()], batch is None

    def _row(self, table: _Table, row: Row, label: str) -> Iterator[Timing]:
        header, title = table.block.header, table.title
        if any(character.isdigit() for cell in row.cells[len(header.titles) :] for character in cell):
            raise RowError(
                row.line,
                f"there are {len(row.cells)} cells under a header of {len(header.titles)}",
                "If these are decimal commas, quote the numbers or separate the cells with semicolons.",
            )
        gpu = " ".join(row[header.roles.get("gpu")].split())
        state = vocabulary.plain(row[header.roles.get("state")])
        others = [row.threads, *(row[index].lower() for index in header.variants)]
        words = "" if is_number(label) else label[:200]
        has_failed = vocabulary.plain(row[header.roles.get("status")]) in times.FAILED
        if has_failed and not header.long:
            self.notes.append("Rows whose status is a failure are left out, since it names no route.")
            return
        problems: dict[tuple[str, ...], tuple[Problem, list[str], bool]] = {}  # most routes share theirs
        for column, factor in table.columns:
            if (cell := "failed" if has_failed else _cell(row, column)).lower() in NOT_TIMED:
                continue
            if state not in (*STATES, ANY, "both", *NOT_TIMED):
                raise ValueError(f"the state is '{state:.40}', and must be fast, slow or empty")
            if not (route := _route(table.block, title, row, column)):
                raise ValueError("the route is missing")
            op = self._op(table, row, words, route)
            if (key := (op, *self._dtypes_in(route))) not in problems:
                problems[key] = self._problem(table, row, label, op, route)
            problem, settings, lacks_batch = problems[key]
            by_name = self._subjects.device_of_route(route)
            by_place = self._device_in(gpu) or self._device_in(words) or title.device
            yield Timing(
                line=row.line,
                gpu=gpu,
                problem=problem,
                route=route,
                state=state if state in STATES else None,
                microseconds=times.microseconds(cell, row[header.roles.get("unit")], factor, self._numerals),
                variant=(*settings, *others, "" if by_name else title.library or ""),
                is_cpu_route=by_name == CPU,
                is_cpu_row=by_place == CPU,
                lacks_batch=lacks_batch,
            )
