"""Remarks on the timings of one op and dtype."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass


@dataclass(frozen=True)
class Note:
    op: str
    dtype: str
    text: str
    table: str | None = None  # the kind of table, if it concerns only one


def said_once(notes: Iterable[Note | str]) -> list[str]:
    """As sentences. A note that holds for several dtypes of an op names them together."""
    dtypes: dict[tuple[str, str], list[str]] = {}
    for note in dict.fromkeys(notes):
        if isinstance(note, Note):
            dtypes.setdefault((note.op, note.text), []).append(note.dtype)
        else:
            dtypes["", note] = []
    return [f"{op} {', '.join(own)}: {text}" if own else text for (op, text), own in dtypes.items()]
