"""Finding the tables in a file: CSV with any separator, Markdown, and `torch.utils.benchmark.Compare`."""

from __future__ import annotations

import csv
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from autotune.readers import header
from autotune.readers.header import Header
from autotune.readers.numerals import is_number

ALIGNED = "  "  # two or more spaces between the cells, so that one may have spaces within it
DELIMITERS = ("|", "\t", ";", ",", ALIGNED, " ")
_HEADER_WITHIN = 2000  # lines
_THREADS = re.compile(r"\W*(\d+) threads: -*\s*", re.IGNORECASE)
_RULER = re.compile(r"[-=:+% ]*")
_TOTALS = re.compile(r"(grand )?totals?|sum|mean|average|geo.?mean|median", re.IGNORECASE)
_STARTS_AS_NUMBER = re.compile(r"[+-]?[.,]?\d")


class RowError(Exception):
    def __init__(self, line: int, cause: str, hint: str = "Correct it and try again.") -> None:
        super().__init__(cause)
        self.line, self.cause, self.hint = line, cause, hint


@dataclass(frozen=True)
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


def _rejoin_shapes(cells: list[str], delimiter: str) -> list[str]:
    """`(4, 32, 32)` typed without quotes falls into three cells."""
    joined: list[str] = []
    for cell in cells:
        last = joined[-1] if joined else ""
        if last.count("(") + last.count("[") > last.count(")") + last.count("]"):
            joined[-1] += delimiter + cell
        else:
            joined.append(cell)
    return joined


def split(lines: Sequence[str], delimiter: str) -> Iterator[tuple[int, list[str]]]:
    number = 0
    while number < len(lines):
        line, first = lines[number], number + 1
        number += 1
        if delimiter == "|":
            line = line.lstrip("> ").rstrip()
            line = line[1:].removesuffix("|") if line.startswith("|") else line
            cells = [cell.replace("\\_", "_").strip(' \t*`"') for cell in re.split(r"(?<!\\)\|", line)]
        elif delimiter == ALIGNED:
            # Take out the padding around a bracket.
            joined = re.sub(r"(?<=[\d-])\s+\(\s*([\d.,]+|-+)\s*\)", r" (\1)", line)
            cells = _rejoin_shapes(re.split(r"\s{2,}", joined.strip()), " ")
        elif delimiter == " ":
            cells = _rejoin_shapes(re.sub(r"(?<=[a-zA-Z]) (?=[(\[][^\d\])])", "", line).split(), " ")
        else:
            # A quoted cell may run on over a few lines; a stray quote must not swallow the file.
            for extra in range(1, 6 if line.count('"') % 2 else 0):
                if (whole := " ".join(lines[number - 1 : number + extra])).count('"') % 2 == 0:
                    line, number = whole, number + extra
                    break
            cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
            cells = _rejoin_shapes([cell.strip() for cell in cells], delimiter)
        yield first, cells


def is_non_data_row(filled: Sequence[str]) -> bool:
    """Whether a row with these cells is a comment, a total or a ruler."""
    first = filled[0]
    return bool(
        first.startswith("#") or _TOTALS.fullmatch(first.rstrip(":")) or all(map(_RULER.fullmatch, filled))
    )


def _is_data(cells: Sequence[str], columns: Header) -> bool:
    row = Row(0, cells)
    filled = [cell for cell in cells if cell]
    if len(cells) < 2 or not filled or is_non_data_row(filled):
        return False
    has_time = any(_STARTS_AS_NUMBER.match(row[column.index]) for column in columns.times)
    label = row[columns.roles["n"]]
    return (has_time and any(map(is_number, filled))) or bool(
        re.match(r"[(\[]?\d|\[]|torch\.size", label, re.I)
    )


def _header_at(
    lines: Sequence[str], number: int, cells: list[str], delimiter: str
) -> tuple[Header | None, bool]:
    following = next((line for line in lines[number : number + 3] if line.strip()), "")
    if (
        delimiter == "|"
        and _THREADS.fullmatch(following)
        and "|" in lines[number - 1]
        and not any(map(is_number, cells))
    ):
        titles = [cell for cell in cells if cell]
        return header.parse(["", *titles], labelled_rows=True), True
    if len(cells) < 2 or any(map(is_number, cells)):
        return None, False
    untitled = delimiter == "|" and not cells[0] and "---" in following
    return header.parse(cells) or (header.parse(cells, labelled_rows=True) if untitled else None), False


def _blocks(lines: Sequence[str], delimiter: str) -> list[Block]:
    blocks: list[Block] = []
    prose: list[str] = []
    threads = ""
    for number, cells in split(lines, delimiter):
        line = lines[number - 1]
        if not blocks and number > _HEADER_WITHIN:
            break
        if match := _THREADS.fullmatch(line):
            threads = match[1]
        elif all(map(_RULER.fullmatch, cells)):
            continue
        elif (found := _header_at(lines, number, cells, delimiter))[0]:
            blocks.append(Block(number, found[0], "\n".join(prose), found[1]))
            prose = blocks[-1].after
        elif blocks and _is_data(cells, blocks[-1].header):
            blocks[-1].rows.append(Row(number, cells, threads))
        else:
            prose.append(line)
    return [block for block in blocks if block.rows]


def _is_aligned(blocks: Sequence[Block]) -> bool:
    """Or else single spaces part the cells too."""
    return all(
        len(row.cells) >= len(block.header.titles)
        and not any(re.match(r"[\d.,]+ [\d.,]+$", c) for c in row.cells)
        for block in blocks
        for row in block.rows
    ) and any(" " in re.sub(r" [(\[].*", "", title) for block in blocks for title in block.header.titles)


def find(lines: Sequence[str]) -> tuple[list[Block], str]:
    """The file's tables and their separator: the first one under which a header has rows."""
    for delimiter in DELIMITERS:
        blocks = _blocks(lines, delimiter)
        if blocks and (delimiter != ALIGNED or _is_aligned(blocks)):
            return blocks, delimiter
    return [], ""
