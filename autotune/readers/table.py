"""A table that was found in a file, whatever its layout was."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from autotune.readers.header import Header

Progress = Callable[[int], None]  # it is told each line that is reached


class RowError(Exception):
    def __init__(self, line: int, cause: str, hint: str = "Correct it and try again.") -> None:
        super().__init__(cause)
        self.line, self.cause, self.hint = line, cause, hint


@dataclass(frozen=True, slots=True)
class Row:
    line: int
    cells: Sequence[str]
    threads: str = ""  # Compare groups its rows by thread count

    def __getitem__(self, index: int | None) -> str:
        return self.cells[index] if index is not None and index < len(self.cells) else ""


@dataclass
class Block:
    line: int
    header: Header
    before: str  # the prose since the table above
    is_compare: bool
    rows: list[Row] = field(default_factory=list)
    after: list[str] = field(default_factory=list)

    @property
    def width(self) -> int:
        return len(self.header.titles)
