"""Finding the tables in a file: CSV with any separator, Markdown, and `torch.utils.benchmark.Compare`."""

from __future__ import annotations

import csv
import re
from collections.abc import Iterator, Sequence
from itertools import pairwise

from autotune.readers import header
from autotune.readers.header import Header
from autotune.readers.layouts import CrossTable
from autotune.readers.numerals import is_number
from autotune.readers.table import Block, Progress, Row, RowError

ALIGNED = "  "  # two or more spaces between the cells, so that one may have spaces within it
TABS = "\t\t"  # as many tabs as it takes to line the cells up
DELIMITERS = ("|", TABS, "\t", ";", ",", ALIGNED, " ")
_HEADER_WITHIN = 2000  # lines
_THREADS = re.compile(r"\W*(\d+) threads: -*\s*", re.IGNORECASE)
_RULER = re.compile(r"[-=:+% ]*")
_TOTALS = re.compile(r"(grand )?totals?|sum|mean|average|geo.?mean|median", re.IGNORECASE)
_STARTS_AS_NUMBER = re.compile(r"[+-]?[.,]?\d")


def _rejoin_shapes(cells: list[str], delimiter: str) -> list[str]:
    """`(4, 32, 32)` typed without quotes falls into three cells."""
    if not any("(" in cell or "[" in cell for cell in cells):
        return cells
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
        elif delimiter == TABS:
            cells = [cell.strip() for cell in re.split(r"\t[\t ]*", line.strip())]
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


def _starts_another_table(
    lines: Sequence[str], number: int, cells: list[str], width: int, delimiter: str
) -> bool:
    """Whether a row that is no header of timings is the header of something else."""
    filled = [cell for cell in cells if cell]
    if (
        len(filled) < 2
        or any(map(is_number, filled))
        or number == len(lines)
        or lines[number - 2].count("|") > 1
    ):
        return False
    below = next(split(lines[number : number + 1], delimiter))[1]
    if delimiter == "|" and "---" in lines[number]:
        return all(map(_RULER.fullmatch, below))
    is_set_apart = not lines[number - 2].strip(f"{delimiter} ")
    return is_set_apart and len(filled) == sum(map(bool, below)) and cells[width - 1 :] in ([], [""])


def _tables(
    lines: Sequence[str], delimiter: str, notes: list[str], progress: Progress
) -> list[Block | CrossTable]:
    tables: list[Block | CrossTable] = []
    current: Block | CrossTable | None = None  # the table that takes the next rows
    prose: list[str] = []
    threads, follows_a_gap = "", False
    for number, cells in split(lines, delimiter):
        line = lines[number - 1]
        if not tables and number > _HEADER_WITHIN:
            break
        progress(number)
        if match := _THREADS.fullmatch(line):
            threads = match[1]
            continue
        if all(map(_RULER.fullmatch, cells)):
            follows_a_gap |= not any(cells)
            continue
        started: Block | CrossTable | None = None
        if tables and not tables[-1].rows:  # it may have been prose that looked like a header
            before = [*_lines_before(tables[-1]), lines[tables[-1].line - 1], *prose][-_HEADER_WITHIN:]
        else:
            before = prose
        is_inside = bool(current and current.rows) and not (isinstance(current, CrossTable) and follows_a_gap)
        is_prose = False
        if isinstance(current, CrossTable) and not follows_a_gap and current.takes(cells):
            current.rows.append(Row(number, cells))
        elif top := CrossTable.starts_with(cells, is_inside_a_table=is_inside):
            started = CrossTable(number, *top, before)
        elif (found := _header_at(lines, number, cells, delimiter))[0]:
            started = Block(number, found[0], "\n".join(before), found[1])
        elif current and (
            _is_data(cells, current.header) if isinstance(current, Block) else current.resumes_with(cells)
        ):
            current.rows.append(Row(number, cells, threads))
        elif (
            current and current.rows and _starts_another_table(lines, number, cells, current.width, delimiter)
        ):
            notes.append(f"The table on line {number} has no sizes with times, and was passed over.")
            current = None
        else:
            prose.append(line)
            is_prose = True
        follows_a_gap = is_prose
        if started:
            tables.append(current := started)
            prose = started.after
    return [table for table in tables if table.rows]


def _lines_before(table: Block | CrossTable) -> list[str]:
    return table.before.splitlines() if isinstance(table, Block) else table.before


def _is_aligned(blocks: Sequence[Block]) -> bool:
    """Or else single spaces part the cells too."""
    return all(
        len(row.cells) >= len(block.header.titles)
        and not any(re.match(r"[\d.,]+ [\d.,]+$", c) for c in row.cells)
        for block in blocks
        for row in block.rows
    ) and any(" " in re.sub(r" [(\[].*", "", title) for block in blocks for title in block.header.titles)


def _is_in_columns(blocks: Sequence[Block], lines: Sequence[str]) -> bool:
    """With every cell filled, repeated tabs can only be padding. Or else they hold empty cells."""
    titled = (next(split([lines[block.line - 1]], TABS))[1] for block in blocks)
    return all(
        len(row.cells) == len(titles)
        for block, titles in zip(blocks, titled, strict=True)
        for row in block.rows
    )


def _refuse_a_table_without_sizes(lines: Sequence[str]) -> None:
    for delimiter in DELIMITERS:
        rows = ((line, cells) for line, cells in split(lines[:_HEADER_WITHIN], delimiter) if any(cells))
        for (line, titles), (_, cells) in pairwise(
            row for row in rows if not _RULER.fullmatch("".join(row[1]))
        ):
            if len(titles) == len(cells) and (choices := header.may_give_n(titles, cells)):
                which = (
                    f"Which of {' and '.join(choices[:5])} is n?" if choices[1:] else f"Is {choices[0]} n?"
                )
                raise RowError(
                    line,
                    "no column is named as the size of the matrices",
                    f"{which} Name that column `n`, and the one that counts the matrices `batch`.",
                )


def find(lines: Sequence[str], notes: list[str], progress: Progress) -> tuple[list[Block], str]:
    """The file's tables and their separator: the first one under which a header has rows."""
    for delimiter in DELIMITERS:
        if delimiter == TABS and not any(TABS in line for line in lines):
            continue
        own_notes: list[str] = []
        tables = _tables(lines, delimiter, own_notes, progress)
        plain = [table for table in tables if isinstance(table, Block)]
        if delimiter == TABS and not (plain and _is_in_columns(plain, lines)):
            continue
        if delimiter == ALIGNED and plain and not _is_aligned(plain):
            continue
        found = (
            table if isinstance(table, Block) else table.as_block(delimiter, own_notes) for table in tables
        )
        if blocks := [block for block in found if block and block.rows]:
            notes += own_notes
            return blocks, delimiter[0] if delimiter == TABS else delimiter
    _refuse_a_table_without_sizes(lines)
    return [], ""
