"""From the rows of a file's tables to timings."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

from autotune import catalog
from autotune.problem import ANY, STATES, Problem
from autotune.readers import vocabulary
from autotune.readers.blocks import Block, Row
from autotune.readers.header import TimeColumn
from autotune.readers.numerals import Numerals, is_number
from autotune.readers.vocabulary import MICROSECONDS, UNITS_HINT

_Value = TypeVar("_Value")

LARGEST_N, LARGEST_BATCH = 2**20, 2**40
_NOT_TIMED = {
    "",
    "-",
    "--",
    "---",
    "–",
    "\u2014",
    "?",
    "n/a",
    "#n/a",
    "na",
    "n.a.",
    "nan",
    "null",
    "none",
    "skipped",
}
_FAILED = {"oom", "fail", "failed", "error", "crash", "crashed", "timeout", "inf", "wrong", "unsupported"}
_REMARK = re.compile(r" ?(\(! ?\d+%\)|(±|\+/?-) ?[\d.,]+%?)")  # Compare's noise warning, or a spread
_WITH_UNIT = re.compile(r"(.*[\d.,]) ?([^\W\d_]*)")


class RowError(Exception):
    def __init__(self, line: int, cause: str, hint: str = "Correct it and try again.") -> None:
        super().__init__(cause)
        self.line, self.cause, self.hint = line, cause, hint


@dataclass(frozen=True)
class Timing:
    line: int
    gpu: str
    problem: Problem
    route: str
    state: str | None
    microseconds: float | None  # None where the route failed
    variant: tuple[str, ...]


def _number_and_unit(cell: str) -> tuple[str, str]:
    cell = _REMARK.sub("", cell[:100].lower()).lstrip("'")
    match = _WITH_UNIT.fullmatch(cell)
    return (match[1], match[2]) if match else (cell, "")


def is_upper(cell: str) -> bool | None:
    word = vocabulary.plain(cell).lstrip("'").removesuffix(".0")
    if word not in (*vocabulary.IS_UPPER, *_NOT_TIMED):
        raise ValueError(f"the factor is '{cell:.40}', and must be upper or lower, or true or false")
    return vocabulary.IS_UPPER.get(word)


def _only(values: set[_Value]) -> _Value | None:
    return next(iter(values)) if len(values) == 1 else None


class RowReader:
    """`ops` and `dtypes` are the user's flags, which fill in for a column that the file lacks."""

    def __init__(
        self, blocks: Sequence[Block], delimiter: str, ops: Sequence[str], dtypes: Sequence[str]
    ) -> None:
        self.notes: list[str] = []
        self._blocks = blocks
        self._given = {"op": ops, "dtype": dtypes}
        rows = [(block.header, row) for block in blocks for row in block.rows]
        self._numerals = Numerals(
            (_number_and_unit(row[column.index])[0] for header, row in rows for column in header.times),
            (row[header.roles.get(role)] for header, row in rows for role in ("n", "batch", "nrhs")),
            delimiter,
        )
        self._file_units = vocabulary.units_in(
            "\n".join([blocks[0].before, *(t for b in blocks for t in b.after)])
        )
        self._titles_name_several_ops = len({op for b in blocks for op in vocabulary.ops_in(b.before)}) > 1

    def timings(self) -> Iterator[Timing]:
        titled: dict[str, set[str]] = {"op": set(), "dtype": set()}
        for block in self._blocks:
            if block.header.repeated:
                raise RowError(block.line, f"two columns give the {block.header.repeated}", "Remove one.")
            # A title holds until another replaces it, as when a header is repeated on every page.
            titled = {
                "op": vocabulary.ops_in(block.before) or titled["op"],
                "dtype": vocabulary.dtypes_in(block.before) or titled["dtype"],
            }
            columns = self._columns(block)
            for row in block.rows:
                try:
                    yield from self._row(block, row, columns, titled)
                except ValueError as error:
                    raise RowError(row.line, str(error)) from None

    def _columns(self, block: Block) -> list[tuple[TimeColumn, float | None]]:
        """The columns of times, each with its unit unless its cells carry their own."""
        header = block.header
        # Compare names the unit below its table; people name it above theirs.
        near = vocabulary.units_in("\n".join(block.after) if block.is_compare else block.before)
        from_prose = _only(near) or _only(self._file_units)
        any_in_header = any(column.microseconds for column in header.times)
        columns = []
        for column in header.times:
            cells = [_number_and_unit(row[column.index]) for row in block.rows]
            cell_units = {unit for number, unit in cells if is_number(number)}
            if column.microseconds or "unit" in header.roles or cell_units & MICROSECONDS.keys():
                columns.append((column, column.microseconds))
            elif not header.long and "" not in cell_units:
                continue  # words, or ratios such as 1.4x
            elif from_prose and not any_in_header and (not header.long or "_" not in column.title):
                columns.append((column, from_prose))
            elif any_in_header and not self._meant_as_time(column):
                self.notes.append(f"The column '{column.title}' has no unit of time, and was left out.")
            else:
                raise RowError(
                    block.line, f"the column '{column.title}' has no known unit of time", UNITS_HINT
                )
        names = [column.name for column, _ in columns]
        if not header.long and {"time", ""} & set(names):
            raise RowError(
                block.line, "there is a column of times, but none of routes", "Add a `route` column."
            )
        if twice := next((name for name in names if names.count(name) > 1), None):
            raise RowError(block.line, f"two columns are named '{twice}'", "Rename or remove one.")
        return columns

    @staticmethod
    def _meant_as_time(column: TimeColumn) -> bool:
        return column.title.endswith((")", "]")) or any(
            column.name.startswith(s.name) for s in catalog.ROUTES
        )

    def _label(self, role: str, block: Block, row: Row, in_label: set[str], titled: set[str]) -> str:
        """A row's op or dtype: from its column, its shape's label, the title, the flag, or the default."""
        if role in block.header.roles:
            if not (cell := row[block.header.roles[role]]):
                raise ValueError(f"the {role} is missing")
            return vocabulary.op_named(cell) if role == "op" else vocabulary.dtype_named(cell)
        given = self._given[role]
        # A title mentions "inverse" loosely, so there the flag knows better.
        if role == "op" and len(given) == 1 and not self._titles_name_several_ops:
            titled = set()
        if found := _only(in_label) or _only(titled) or _only(set(given)):
            return found
        if given or titled:
            raise RowError(row.line, f"it is not clear which {role} this is", f"Give one with --{role}s.")
        default = "inv" if role == "op" else "float32"
        note = f"The file names no {role}, so {default} is assumed. Give --{role}s if that is wrong."
        if note not in self.notes:
            self.notes.append(note)
        return default

    def _shape(self, block: Block, row: Row) -> tuple[int, int, str]:
        roles = block.header.roles
        label = row[roles["n"]].lstrip("'")
        if not label:
            raise ValueError("n is missing")
        shape = None if is_number(label) else vocabulary.shape_in(label[:200])
        n, batch, words = shape or (self._numerals.count(label, "n"), None, "")
        if "batch" in roles:
            stated = self._numerals.count(row[roles["batch"]].lstrip("'"), "batch")
            if batch not in (None, stated):
                raise ValueError(f"the shape '{label}' does not have batch {stated}")
            batch = stated
        elif shape is None:
            raise RowError(
                block.line, "there is no batch column", "Add one, or give shapes like (4, 32, 32)."
            )
        batch = 1 if batch is None else batch
        if not (1 <= n <= LARGEST_N and 1 <= batch <= LARGEST_BATCH):
            raise ValueError(f"n must be from 1 to {LARGEST_N}, and batch from 1 to {LARGEST_BATCH}")
        return n, batch, words

    def _nrhs(self, cell: str, n: int) -> int | None:
        if cell in _NOT_TIMED:
            return None
        nrhs = n if cell == "n" else self._numerals.count(cell.lstrip("'"), "nrhs")
        if nrhs > LARGEST_N:
            raise ValueError(f"nrhs must be from 1 to {LARGEST_N}")
        return nrhs

    def _microseconds(self, cell: str, unit_cell: str, factor: float | None) -> float | None:
        if cell.lower() in _FAILED:
            return None
        number, unit = _number_and_unit(cell)
        value = self._numerals.value(number)
        if unit := unit or unit_cell.lower():
            factor = MICROSECONDS.get(unit)
        if factor is None:
            cause = f"the unknown unit '{unit:.20}'" if unit else "no unit"
            raise ValueError(f"the time '{cell:.40}' has {cause}, where ns, us, ms or s is wanted")
        if not 0 < value * factor < math.inf:
            raise ValueError(f"the time '{cell}' is {'negative' if value < 0 else 'zero or out of range'}")
        return float(f"{value * factor:.12g}")  # so that 0.1114 ms is exactly 111.4 us

    def _row(
        self,
        block: Block,
        row: Row,
        columns: list[tuple[TimeColumn, float | None]],
        titled: dict[str, set[str]],
    ) -> Iterator[Timing]:
        header = block.header
        if any(row.cells[len(header.titles) :]):
            raise RowError(
                row.line,
                f"there are {len(row.cells)} cells under a header of {len(header.titles)}",
                "If these are decimal commas, quote the numbers or separate the cells with semicolons.",
            )
        timed = [
            (column, factor) for column, factor in columns if row[column.index].lower() not in _NOT_TIMED
        ]
        if not timed:
            return
        n, batch, words = self._shape(block, row)
        op = self._label("op", block, row, vocabulary.ops_in(words), titled["op"])
        dtype = self._label("dtype", block, row, vocabulary.dtypes_in(words), titled["dtype"])
        state = vocabulary.plain(row[header.roles.get("state")])
        if state not in (*STATES, ANY, "both", *_NOT_TIMED):
            raise ValueError(f"the state is '{state:.40}', and must be fast, slow or empty")
        settings, words = vocabulary.settings_in(words)
        settings |= {
            role: row[header.roles[role]].lower() for role in ("nrhs", "upper") if role in header.roles
        }
        spec = catalog.op_spec(op)
        nrhs = self._nrhs(settings.pop("nrhs", ""), n) if spec.has_nrhs else None
        upper = is_upper(settings.pop("upper", "")) if spec.has_upper else None
        variant = (words, row.threads, *settings.values(), *(row[index].lower() for index in header.variants))
        for column, factor in timed:
            route = vocabulary.plain(row[header.roles["route"]]) if header.long else column.name
            if not route:
                raise ValueError("the route is missing")
            yield Timing(
                line=row.line,
                gpu=" ".join(row[header.roles.get("gpu")].split()),
                problem=Problem(op, dtype, n, batch, nrhs, upper),
                route=route,
                state=state if state in STATES else None,
                microseconds=self._microseconds(row[column.index], row[header.roles.get("unit")], factor),
                variant=variant,
            )
