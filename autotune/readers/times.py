"""One cell of a column of times: its number, its unit, and the remarks that people put after them."""

from __future__ import annotations

import re

from autotune.readers.numerals import Numerals
from autotune.readers.vocabulary import MICROSECONDS

SHORTEST_US, LONGEST_US = 1e-9, 1e15  # far past any real time, and far short of where a ratio overflows
NOT_TIMED = {
    "",
    "-",
    "--",
    "---",
    "–",
    "\u2014",
    "?",
    "n/a",
    "#n/a",
    "na",
    "n.a.",
    "nan",
    "null",
    "none",
    "skipped",
}
FAILED = {
    "oom",
    "fail",
    "failed",
    "error",
    "crash",
    "crashed",
    "timeout",
    "inf",
    "infinity",
    "wrong",
    "unsupported",
}

_POWER_OF_TEN = re.compile(r" ?[x×*·] ?10\^([+-]?\d+)")
_NUMBER = re.compile(r"[+-]?[.,]?\d(?:[\d.,]|[ '’_](?=\d))*(?:e[+-]?\d+)?")
_UNIT = re.compile(r"[* ]*[(\[]?([^\W\d_]+)(?![\w/])(?! \d)")
# A spread, or anything set off by a sign that arithmetic does not use.
_MARKED = re.compile(r" ?(?:\+/?-|\*+(?![* ]*\d)|<-|[^\w\s.,/:^%*+=×·<>-]).*")
_WORDS = re.compile(r"[ ,:-]+[^\d/]+")
_OTHER_UNITS = re.compile(r"[^\W\d_]{1,3}|mins|minutes?|hours?|days?|cycles?|ticks?|times|loops|.?flops?")


def in_brackets(cell: str) -> str:
    """The time of a cell such as `51.65 (0.46)`, under a title that gives a rate first."""
    match = re.fullmatch(r"[^()]*\(([^()]*)\)", cell)
    return match[1].strip() if match else cell if cell.lower() in (*NOT_TIMED, *FAILED) else f"({cell})"


def number_and_unit(cell: str) -> tuple[str, str]:
    """The unit is "" if there is none. A cell that is no number with a remark comes back whole."""
    if cell.replace(".", "", 1).isdecimal() and cell[0] != ".":
        return cell[:200], ""
    cell = _POWER_OF_TEN.sub(r"e\1", cell[:200].lower().lstrip("'"))
    if not (number := _NUMBER.match(cell)):
        return cell, ""
    rest, unit = cell[number.end() :], ""
    word = _UNIT.match(rest)
    is_bare = word is not None and re.fullmatch(r" ?\w+", word[0]) is not None
    if word and (word[1] in MICROSECONDS or (is_bare and _OTHER_UNITS.fullmatch(word[1]))):
        rest, unit = rest[word.end() :], word[1]
    is_remark = _MARKED.fullmatch(rest) or _WORDS.fullmatch(rest) or (unit and rest.startswith(" per loop"))
    return (number[0], unit) if not rest or is_remark else (cell, "")


def microseconds(cell: str, unit_cell: str, factor: float | None, numerals: Numerals) -> float | None:
    """None where the route failed. `factor` is that of the column's unit."""
    if FAILED & set(re.findall(r"[a-z]+", cell[:200].lower())[:1]):
        return None
    number, unit = number_and_unit(cell)
    value = numerals.value(number)
    if unit := unit or unit_cell.lower():
        factor = MICROSECONDS.get(unit)
    if factor is None:
        cause = f"the unknown unit '{unit:.20}'" if unit else "no unit"
        raise ValueError(f"the time '{cell:.40}' has {cause}, where ns, us, ms or s is wanted")
    if value <= 0:
        raise ValueError(f"the time '{cell:.40}' is {'negative' if value < 0 else 'zero'}")
    if not SHORTEST_US <= value * factor <= LONGEST_US:
        raise ValueError(
            f"the time '{cell:.40}' is out of range, which is {SHORTEST_US:g} to {LONGEST_US:g} µs"
        )
    return float(f"{value * factor:.12g}")  # so that 0.1114 ms is exactly 111.4 us
