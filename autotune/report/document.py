"""A report's content, free of markup. Every string here is plain text, which the renderers escape."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Paragraph:
    text: str
    warning: bool = False


@dataclass(frozen=True)
class Heading:
    text: str


@dataclass(frozen=True)
class Code:
    text: str


@dataclass(frozen=True)
class TextTable:
    columns: Sequence[str]
    rows: Sequence[Sequence[object]]
    folded_as: str = ""  # if given, the table starts closed under this title


@dataclass(frozen=True)
class Picture:
    draw: Callable[[], bytes]  # a PNG. It may run in another process, and Markdown never asks for it
    caption: str
    as_text: Sequence[TextTable] = ()  # what Markdown shows in its place


@dataclass(frozen=True)
class Terms:
    meanings: Mapping[str, str]


@dataclass(frozen=True)
class Fold:
    """It starts closed."""

    title: str
    blocks: Sequence[Block]


Block = Paragraph | Heading | Code | TextTable | Picture | Terms | Fold


@dataclass(frozen=True)
class Section:
    title: str
    blocks: Sequence[Block]


@dataclass(frozen=True)
class Document:
    title: str
    banner: str  # says so where the timings were replayed or imported
    sections: Sequence[Section]
    opening: Sequence[Block] = ()  # before the first section


def ratio(value: float | None, digits: int = 2) -> str:
    return "–" if value is None else f"{value:.{digits}f}×"


def microseconds(value: float | None) -> str:
    return "–" if value is None else f"{value:.0f}" if value >= 100 else f"{value:.3g}"


def listed(names: Iterable[str]) -> str:
    *others, last = list(names) or [""]
    return f"{', '.join(others)} and {last}" if others else last


def counted(count: int, noun: str) -> str:
    plural = {"launch": "launches", "entry": "entries"}.get(noun, f"{noun}s")
    return f"{count:,} {noun if count == 1 else plural}"


def shortened(name: str, most: int = 28) -> str:
    return name if len(name) <= most else name[: most - 1] + "…"
