"""A report's content, free of markup. Every string here is plain text, which the renderers escape."""

from __future__ import annotations

from collections.abc import Callable, Sequence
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
    dispensable: bool = False  # Markdown leaves it out where it is short of room


@dataclass(frozen=True)
class TextTable:
    columns: Sequence[str]
    rows: Sequence[Sequence[object]]
    folded_as: str = ""  # if given, the table starts closed under this title


@dataclass(frozen=True)
class Picture:
    draw: Callable[[], bytes]  # a PNG; Markdown never asks for it
    caption: str
    as_text: Sequence[TextTable] = ()  # what Markdown shows in its place


Block = Paragraph | Heading | Code | TextTable | Picture


@dataclass(frozen=True)
class Section:
    title: str
    blocks: Sequence[Block]


@dataclass(frozen=True)
class Document:
    title: str
    banner: str  # says so where the timings were replayed or imported
    sections: Sequence[Section]


def ratio(value: float | None, digits: int = 2) -> str:
    return "–" if value is None else f"{value:.{digits}f}×"


def microseconds(value: float | None) -> str:
    return "–" if value is None else f"{value:.0f}" if value >= 100 else f"{value:.3g}"
