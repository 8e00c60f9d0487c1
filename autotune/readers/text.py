"""From a file's bytes to clean lines, however it was saved."""

from __future__ import annotations

import re
import unicodedata
from pathlib import Path
from typing import AnyStr

import charset_normalizer

from autotune.errors import FileError

MAX_LINES = 500_000
LONGEST_LINE = 20_000
_LONGEST_JSON = 16 << 20
_ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp1252"]  # the last is Excel's
_ANY_SYMBOLS = 100.0  # the library takes a text with many symbols for garbled, and a table has many
_UNSEEN = re.compile(r"\x1b\[[0-9;]*m|[\ufeff\u200b\u200e\u200f\x1a]")  # terminal colours, stray marks
_RAISED = re.compile(r"([⁺⁻]?[⁰¹²³⁴-⁹]+)|(?i:<sup>)([+-]?\d+)(?i:</sup>)|(?<=\d)\*\*(\d+)")
_BOLD = re.compile(r"(?<![\w*])(\*\*|__)([^*_|\n]{1,80})\1(?!\d)|</?(?:b|strong)>")
_PER_CALL = re.compile(r"(?<=s)(?: ?/ ?|[ _]per[ _])(?:iter(?:ation)?|it|call|op|run)\b", re.IGNORECASE)
_OTHER_SMALL_DIGITS = re.compile(r"(?<=\d)(?=[₀-₉①-⑳])")


def _has_longer_line(content: AnyStr, breaks: tuple[AnyStr, AnyStr], most: int) -> bool:
    start = 0
    while len(content) - start > most:
        start = max(content.rfind(each, start, start + most + 1) for each in breaks) + 1
        if not start:
            return True
    return False


def _marking_powers(text: str) -> str:
    """32² becomes 32^2. NFKC alone would make it 322."""
    return _OTHER_SMALL_DIGITS.sub("†", _RAISED.sub(r"^\1\2\3", text))


def cleaned(text: str) -> str:
    """Without bold type and the like, and with one spelling for each sign."""
    # NFKC folds the two micro signs into one, and no-break spaces into spaces.
    plain = unicodedata.normalize("NFKC", _marking_powers(_BOLD.sub(r"\2", text))).replace("−", "-")
    return _PER_CALL.sub("", plain)


def _too_long(path: Path) -> FileError:
    return FileError(
        f"{path} is past the limit of {MAX_LINES} lines of {LONGEST_LINE} characters.",
        "Keep one row for each shape and route.",
    )


def decoded(content: bytes, path: Path) -> str:
    if content.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise FileError(f"{path} is a workbook or an archive, not text.", "Save the sheet as CSV.")
    # Most such files can be told from their bytes, at a small part of the time and memory.
    breaks = max(content.count(b"\n"), content.count(b"\r") // 2)
    is_json = b'{"' in content[:100] and len(content) <= _LONGEST_JSON  # which may be one long line
    if breaks > MAX_LINES or (not is_json and _has_longer_line(content, (b"\n", b"\r"), 4 * LONGEST_LINE)):
        raise _too_long(path)
    readings = charset_normalizer.from_bytes(content, cp_isolation=_ENCODINGS, threshold=_ANY_SYMBOLS)
    best = min(readings, key=lambda each: each.encoding != "utf_8" or b"\0" in content, default=None)
    text = str(best)
    # Almost any bytes pass for UTF-16, but they then lose their line breaks.
    if best is None or "\0" in text or (b"\n" in content and "\n" not in text):
        raise FileError(
            f"{path} is not text in UTF-8, UTF-16 or Windows-1252.",
            "Save it as CSV or Markdown in UTF-8, or give a run folder.",
        )
    return re.sub(r"\r{1,2}\n|\r", "\n", _UNSEEN.sub("", text))


def lines_of(text: str, path: Path) -> list[str]:
    if _has_longer_line(text, ("\n", "\r"), LONGEST_LINE) or text.count("\n") >= MAX_LINES:
        raise _too_long(path)
    return cleaned(text).split("\n")
