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
    """As sentences. A note that holds for several dtypes, or for the same ones of several ops, names all."""
    dtypes: dict[tuple[str, str], list[str]] = {}
    for note in dict.fromkeys(notes):
        if isinstance(note, Note):
            dtypes.setdefault((note.op, note.text), []).append(note.dtype)
        else:
            dtypes["", note] = []
    ops: dict[tuple[str, str], list[str]] = {}
    for (op, text), own in dtypes.items():
        ops.setdefault((", ".join(own), text), []).append(op)
    return [
        f"{', '.join(own)}{' in' * (len(own) > 1)} {names}: {text}" if names else text
        for (names, text), own in ops.items()
    ]
