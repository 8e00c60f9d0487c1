"""Numbers with decimal points or commas and thousands marks. `1,234` is settled by the rest of its file."""

from __future__ import annotations

import functools
import math
import re
from collections.abc import Iterable, Sequence

_NUMERAL = re.compile(r"([+-]?)([\d.,]*\d[.,]?)(e[+-]?\d{1,3})?")
_EITHER = re.compile(r"[1-9]\d{0,2}([.,])\d{3}")
_OTHER = {".": ",", ",": "."}
_DIMENSIONS = re.compile(r"(?:torch\.size\()?[\[(]([\d, ]{0,100})[\])]\)?", re.IGNORECASE)
POWER = re.compile(r"(?<![\d.])(\d{1,9})\^(\d{1,2})(?!\d)")


@functools.lru_cache(maxsize=4096)  # sizes repeat, and each time is looked at several times over
def _parts(text: str) -> tuple[str, str, str] | None:
    """Sign, digits with their marks, and exponent."""
    text = re.sub(r"(?<=\d)[ '’_](?=\d{3}(?!\d))", "", text.lower())
    match = _NUMERAL.fullmatch(text) if len(text) < 60 else None
    return (match[1], match[2], match[3] or "") if match else None


def is_number(text: str) -> bool:
    return text[:1] in "+-.,0123456789" and _parts(text) is not None


def power(match: re.Match[str]) -> str:
    """People write counts as powers of 2 and 10. Any other raised number may be a footnote."""
    if match[1] not in ("2", "10"):
        raise ValueError(f"it is not clear what '{match[0]}' means: write the plain number")
    return str(int(match[1]) ** int(match[2]))


def as_sizes(cells: Sequence[str]) -> list[str]:
    """A column of n. Where it holds nothing but squares, such as 32², they stand for 32 × 32."""
    matches = [POWER.fullmatch(cell) for cell in cells if cell]
    bases = {match[1] for match in matches if match}
    if not all(match and match[2] == "2" for match in matches):
        return list(cells)
    if bases in ({"2"}, {"10"}):
        (base,) = bases
        raise ValueError(
            f"n is '{base}^2' throughout, which may mean {base} or {int(base) ** 2}: write the plain number"
        )
    return [cell.partition("^")[0] for cell in cells]


def _own_decimal_mark(digits: str, exponent: str, *, whole: bool) -> str | None:
    """The decimal mark that this number shows by itself."""
    marks = re.findall(r"[.,]", digits)
    if not marks:
        return None
    last: str = marks[-1]
    if marks.count(last) > 1:
        return _OTHER[last]
    if _EITHER.fullmatch(digits) and not exponent:
        return _OTHER[last] if whole and not digits.endswith("000") else None
    return last


class Numerals:
    def __init__(self, times: Iterable[str], counts: Iterable[str], delimiter: str) -> None:
        time_parts = [parts for text in times if (parts := _parts(text))]
        count_parts = [parts for text in counts if (parts := _parts(text))]
        shown = {_own_decimal_mark(*parts[1:], whole=False) for parts in time_parts} - {None}
        shown = shown or {_own_decimal_mark(*parts[1:], whole=True) for parts in count_parts} - {None}
        self._decimal_mark = next(iter(shown)) if len(shown) == 1 else None
        if not shown:
            marks = {
                match[1] if (match := _EITHER.fullmatch(digits)) else None for _, digits, _ in time_parts
            }
            if marks == {","} and delimiter == ";":  # decimal commas are why a file has semicolons
                self._decimal_mark = ","
            elif marks == {"."} or ("," not in marks and delimiter not in ";\t"):
                self._decimal_mark = "."

    def value(self, text: str, *, whole: bool = False) -> float:
        parts = _parts(text)
        if parts is None:
            raise ValueError(f"'{text:.40}' is not a number")
        sign, digits, exponent = parts
        mark = _own_decimal_mark(digits, exponent, whole=whole) or self._decimal_mark
        if mark is None and not digits.isdigit():
            plain = re.sub(r"[.,]", "", digits)
            raise ValueError(
                f"'{text}' is ambiguous: write {plain} if that is meant, or else {digits}0 with a fourth "
                "decimal"
            )
        integer, _, fraction = digits.partition(mark or ".")
        grouped = re.fullmatch(r"\d*|\d{1,3}([.,]\d{2,3})*[.,]\d{3}", integer)
        if not grouped or not (fraction or "0").isdigit():
            raise ValueError(f"'{text}' is not a number")
        return float(f"{sign}{re.sub(r'[.,]', '', integer) or 0}.{fraction or 0}{exponent}")

    def batch(self, text: str) -> int:
        """A count, or the leading dimensions of a tensor, such as `[]` or `(2, 3)`."""
        if not (match := _DIMENSIONS.fullmatch(text)):
            return self.count(text, "batch")
        return math.prod(self.count(size, "batch") for size in re.findall(r"\d+", match[1]))

    def count(self, text: str, name: str) -> int:
        if text.isdecimal() and len(text) < 15 and int(text):
            return int(text)
        if match := POWER.fullmatch(text):
            text = power(match)
        if not is_number(text):
            raise ValueError(f"'{text:.40}' is not a number, as {name} must be")
        value = self.value(text, whole=True)
        if not (value >= 1 and value.is_integer()):
            raise ValueError(f"{name} must be a whole number from 1 up, not '{text:.40}'")
        return int(value)
