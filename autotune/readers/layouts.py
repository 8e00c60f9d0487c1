"""Tables with their shapes across the top, rearranged so that each row holds the timings of one shape."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from autotune.readers import header, mentions, vocabulary
from autotune.readers.numerals import POWER, is_number
from autotune.readers.table import Block, Row, RowError

MAX_ROWS_TO_TURN = 1000
_SIZES = ("n", "batch", "nrhs", "m")
_NAMED_NUMBER = re.compile(r"([a-z_ ]{1,20}?) ?[=:] ?(\d{1,12})", re.IGNORECASE)
_TIMES_IN = re.compile(r"\b(?:times?|timings?|latency|in|" + "|".join(vocabulary.MICROSECONDS) + r")\b")


def _is_count(cell: str) -> bool:
    return bool(cell[:1].isdigit() and is_number(cell)) or bool(POWER.fullmatch(cell))


def _is_shape(cell: str) -> bool:
    try:
        return vocabulary.shape_in(vocabulary.rows_in(cell)[0]) is not None
    except ValueError:
        return False


def _without_name(cell: str) -> str:
    """The 8 of `batch=8`."""
    return match[2] if (match := _NAMED_NUMBER.fullmatch(cell)) else cell


def _roles_in(text: str) -> list[str]:
    """Of a corner such as `batch \\ n`, or of a line that names what runs across the table below it."""
    roles = [header.role_of(part) for part in re.split(r"\\+|/| vs\.? ", text)]
    return [role for role in roles if role] if all(roles) else []


@dataclass
class CrossTable:
    line: int
    corner: str
    across: list[str]
    width: int  # with the corner, and any columns after the sizes, such as a mean
    before: list[str]
    rows: list[Row] = field(default_factory=list)
    after: list[str] = field(default_factory=list)

    @staticmethod
    def starts_with(cells: Sequence[str], *, is_inside_a_table: bool) -> tuple[str, list[str], int] | None:
        """The corner, the sizes and the width, if this row is the header of such a table."""
        # Inside a table, `b` is more likely a route than a batch.
        is_named = bool(_roles_in(cells[0])) and not (is_inside_a_table and cells[0].lower() in ("b", "bs"))
        if len(cells) < 2 or (is_inside_a_table and not is_named):
            return None
        corner, *across = cells if is_named or not _is_shape(cells[0]) else ["", *cells]
        across = [cell for cell in across if cell]
        width = 1 + len(across)
        while across and not any(character.isdigit() for character in across[-1]):
            across.pop()
        are_numbers = is_named and len(across) > 1 and all(_is_count(_without_name(c)) for c in across)
        are_shapes = not _is_count(corner) and bool(across) and all(map(_is_shape, across))
        return (
            (corner, across, width) if are_numbers or (are_shapes and (is_named or len(across) > 1)) else None
        )

    def takes(self, cells: Sequence[str]) -> bool:
        has_numbers = any(cell[:1].isdigit() for cell in cells[1:])
        return bool(cells[0]) and (has_numbers or len(cells) == self.width) and len(cells) > 1

    def resumes_with(self, cells: Sequence[str]) -> bool:
        """After an empty row or a remark, where a row could also be the next table's title."""
        return len(cells) >= self.width and bool(cells[0]) and any(cell[:1].isdigit() for cell in cells[1:])

    def _role_across(self) -> str | None:
        named = _NAMED_NUMBER.fullmatch(self.across[0])
        caption = next((line for line in reversed(self.before) if line.strip()), "")
        said = (_roles_in(named[1]) if named else [], _roles_in(self.corner)[1:], _roles_in(caption))
        return next((roles[0] for roles in said if roles and roles[0] in _SIZES), None)

    def _route_in_title(self) -> str:
        for line in reversed(self.before):
            words = " ".join(_TIMES_IN.sub("", mentions.without_op(line)).split())
            if words and not _roles_in(line):
                return words
        raise RowError(self.line, "no title says which route this table times", "Name it on the line above.")

    def _as_grid(self, notes: list[str]) -> tuple[list[str], list[Row]]:
        """Sizes run both ways, and the title is the route."""
        down = next(iter(_roles_in(self.corner)), None)
        across = self._role_across() or ("n" if down == "batch" else None)
        if down not in _SIZES or across in (None, down) or "n" not in (down, across):
            raise RowError(
                self.line,
                "it is not clear what runs down this table and what runs across it",
                "Say so in its corner, as in `n \\ batch`.",
            )
        route = self._route_in_title()
        what = "no times, and was passed over" if header.is_derived(route) else f"the times of '{route:.40}'"
        notes.append(f"By its title, the grid on line {self.line} holds {what}.")
        rows = [
            Row(row.line, [_without_name(row[0]), _without_name(size), route, row[index]])
            for row in self.rows
            for index, size in enumerate(self.across, 1)
        ]
        return [str(down), str(across), "route", "time"], [] if header.is_derived(route) else rows

    def _turned(self) -> tuple[list[str], list[Row]]:
        """Each row is a route, or gives a further size."""
        if len(self.rows) > MAX_ROWS_TO_TURN:
            raise RowError(
                self.line,
                f"a table with shapes across the top may have at most {MAX_ROWS_TO_TURN} rows",
                "Give it a row for each timing.",
            )
        sizes = [role for role in _roles_in(self.corner) if role in _SIZES]
        if not (role := self._role_across() or next(iter(sizes), None)) and not _is_shape(self.across[0]):
            raise RowError(
                self.line,
                "it is not clear what the numbers across the top are",
                "Say so in the corner, as in `route \\ n`.",
            )
        rows = [
            Row(self.line, [_without_name(size), *(row[index] for row in self.rows)])
            for index, size in enumerate(self.across, 1)
        ]
        return [role or "n", *(row[0] for row in self.rows)], rows

    def as_block(self, delimiter: str, notes: list[str]) -> Block | None:
        for row in self.rows:
            filled = len(row.cells) if delimiter.isspace() and delimiter != "\t" else self.width
            if filled != self.width or any(row.cells[self.width :]):
                raise RowError(
                    row.line,
                    f"there are {len(row.cells) - 1} times under {len(self.across)} sizes",
                    "Write `-` where a time is missing, and quote numbers that have commas.",
                )
        is_grid = all(_is_count(_without_name(row[0])) for row in self.rows)
        titles, rows = self._as_grid(notes) if is_grid else self._turned()
        columns = header.parse(titles)
        return Block(self.line, columns, "\n".join(self.before), False, rows, self.after) if columns else None
