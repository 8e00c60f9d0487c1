"""Names from users' files, as identifiers and comments that cannot become code."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable

_LONGEST = 60
_UNSAFE = re.compile(r"[^ -~]|\\|\?(?=\?)")


def _words(name: str) -> list[str]:
    return re.findall(r"[a-z0-9]+", name.lower()[:_LONGEST]) or ["unnamed"]


def snake(name: str) -> str:
    return "_".join(_words(name))


def constant(name: str) -> str:
    """The k keeps it clear of keywords and macros."""
    return "k" + "".join(word.capitalize() for word in _words(name))


def distinct(names: Iterable[str], spell: Callable[[str], str]) -> dict[str, str]:
    """An identifier for each name. Of two that spell alike, the less plain one is numbered."""
    names = list(dict.fromkeys(names))
    identifiers: dict[str, str] = {}
    for name in sorted(names, key=lambda name: snake(name) != name):
        identifier, copy = spell(name), 1
        while identifier in identifiers.values():
            copy += 1
            identifier = f"{spell(name)}_{copy}"
        identifiers[name] = identifier
    return {name: identifiers[name] for name in names}


def comment(marker: str, line: str) -> str:
    """One line of printable ASCII. A backslash or a trigraph could join the next line to it."""
    return f"{marker} {_UNSAFE.sub('_', line)}".rstrip()
