"""Timings as JSON objects, one on each line or all in a list, taken as the rows of one table."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from typing import Any

from autotune.readers import header, text
from autotune.readers.table import Block, Row, RowError

MAX_KEYS = 200
_START = re.compile(r'^[ \t]*((?:\[\s*)?\{\s*")', re.MULTILINE)
_STARTS_WITHIN = 10_000  # characters
_DECODER = json.JSONDecoder(parse_float=str, parse_int=str, parse_constant=str)


def _cell(value: Any) -> str:
    """A list of whole numbers may be a shape. Other lists and objects are details that no column has."""
    if isinstance(value, list) and all(isinstance(size, str) and size.isdigit() for size in value):
        return f"[{', '.join(value)}]"
    return "" if value is None or isinstance(value, (list, dict)) else text.cleaned(str(value)[:200]).strip()


def _records(document: Any) -> list[dict[str, Any]]:
    """An object that wraps a list of objects lends them its other values."""
    if isinstance(document, list):
        return [record for record in document if isinstance(record, dict)]
    lists = [value for value in document.values() if isinstance(value, list) and _records(value)]
    if len(lists) == 1 and len(document) <= MAX_KEYS and not header.parse(list(document)):
        return [document | record for record in _records(lists[0])]
    return [document]


def _in_order(content: str) -> Iterator[tuple[int, dict[str, Any]]]:
    line, counted, position = 1, 0, 0
    while match := _START.search(content, position):
        line, counted = line + content.count("\n", counted, match.start(1)), match.start(1)
        try:
            document, position = _DECODER.raw_decode(content, counted)
        except json.JSONDecodeError as error:
            raise RowError(error.lineno, f"this is not valid JSON ({error.msg.lower()})") from None
        except RecursionError:
            raise RowError(line, "this JSON is nested too deeply") from None
        yield from ((line, record) for record in _records(document))


def is_json(content: str) -> bool:
    return bool(_START.search(content, 0, _STARTS_WITHIN))


def find(content: str) -> list[Block]:
    places: dict[str, int] = {}
    rows: list[Row] = []
    for line, record in _in_order(content):
        cells = {
            places.setdefault(key, len(places)): cell
            for key, value in record.items()
            if (cell := _cell(value))
        }
        if len(places) > MAX_KEYS or len(rows) == text.MAX_LINES:
            raise RowError(
                line,
                f"the limit is {text.MAX_LINES} objects with {MAX_KEYS} keys",
                "Keep one object for each shape and route.",
            )
        rows.append(Row(line, [cells.get(place, "") for place in range(len(places))]))
    if not (columns := header.parse([text.cleaned(key) for key in places])):
        return []
    # A log may also have objects that describe the run.
    timed = [row for row in rows if row[columns.roles["n"]] or any(row[c.index] for c in columns.times)]
    start = _START.search(content)
    before = text.cleaned(content[: start.start() if start else 0])
    return [Block(timed[0].line, columns, before, False, timed)] if timed else []
