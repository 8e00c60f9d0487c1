"""What each column of a timings table means."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass

from autotune.readers.vocabulary import MICROSECONDS

_ROLE_NAMES = {
    "op": "op operation operator function",
    "dtype": "dtype type datatype precision",
    "n": "n size matrixsize matrixsizen dim dims dimension dimensions sizes shape shapes inputshape input",
    "batch": "batch batches batchsize batchsizes batchcount nbatch nummatrices b bs",
    "route": "route backend library method algorithm implementation",
    "state": "state",
    "gpu": "gpu card device machine",
    "unit": "unit units",
    "nrhs": "nrhs rhs k numrhs righthandsides",
    "upper": "upper uplo triangle",
    "m": "m",
    # Rows that differ in one of these are different problems, which a table cannot tell apart.
    "variant": "trans adjoint left pivot layout threads",
}
ROLES = {name: role for role, names in _ROLE_NAMES.items() for name in names.split()}
_TIME_WORDS = ("time", "median", "mean", "avg", "average", "latency", "duration", "elapsed", "runtime", "")
_DERIVED = re.compile(
    r"speed.?up|ratio|%|\bvs\b|/|flops|\b(std|stdev|iqr|diff|delta|gain|winner|best|notes?|improvement|slowdown)\b"
)
_RATE = re.compile(r" ?\b[kmgt]?(?:flops?|b|ops)(?:/s(?:ec)?|s)$")
_BOOKKEEPING = re.compile(r"|#|id|no\.?|row|index|unnamed: \d+|round|run|rep|repeat|trial|comments?")
_BRACKETED = re.compile(r"(.*?) ?[(\[] ?(?:in )?([^()\[\]]*?) ?[)\]]")
_SUFFIXED = re.compile(r"(?:(.*?)(?: in | ?[_,/] ?| ))?([^ _,/]+)")


@dataclass(frozen=True)
class TimeColumn:
    index: int
    title: str
    name: str  # the route, in a wide table
    microseconds: float | None
    in_brackets: bool = False  # after a rate, as in `MAGMA Gflop/s (ms)`


@dataclass(frozen=True)
class Header:
    titles: tuple[str, ...]
    roles: dict[str, int]
    variants: tuple[int, ...]
    times: tuple[TimeColumn, ...]
    repeated: str | None  # a role that two columns claim

    @property
    def long(self) -> bool:
        return "route" in self.roles


def role_key(title: str) -> str:
    """A column's title as ROLES spells it."""
    return re.sub(r"[\W_]", "", title.lower())


def _time_column(index: int, title: str) -> TimeColumn:
    title = re.sub(r"\^\d+", "", title)  # a footnote's mark
    name, unit = title, None
    for pattern in (_BRACKETED, _SUFFIXED):
        if (match := pattern.fullmatch(title)) and match[2] in MICROSECONDS:
            name, unit = match[1] or "", MICROSECONDS[match[2]]
            break
    name, rates = _RATE.subn("", name) if unit and title.endswith(")") else (name, 0)
    return TimeColumn(index, title, re.sub(r"^time[ _]|[ _]time$", "", name), unit, bool(rates))


def _rank_as_time(column: TimeColumn) -> int | None:
    """In a long table, how likely this is the one column of times; the lowest wins."""
    words = re.findall(r"[^\W_]+", column.name) or [""]
    if column.title.startswith("time") and not column.title.startswith("timestamp"):
        return 0 if column.name == "time" else len(_TIME_WORDS)
    if column.title and words[0] in _TIME_WORDS:
        return _TIME_WORDS.index(words[0])
    return len(_TIME_WORDS) + 1 if column.microseconds else None


def parse(cells: Sequence[str], *, labelled_rows: bool = False) -> Header | None:
    """None if this row is no header. With `labelled_rows`, the untitled first column holds the shapes."""
    titles = tuple(" ".join(cell.lower().split()).lstrip("# ") if len(cell) < 200 else "" for cell in cells)
    claims = [(ROLES.get(role_key(title)), index) for index, title in enumerate(titles)]
    if labelled_rows:
        claims = [("n", 0), *((None, index) for _, index in claims[1:])]
    roles = {role: index for role, index in reversed(claims) if role and role != "variant"}
    if "n" not in roles:
        return None
    others = [_time_column(index, titles[index]) for role, index in claims if role is None]
    if "route" in roles:
        ranked = sorted((rank, c.index, c) for c in others if (rank := _rank_as_time(c)) is not None)
        times = [column for _, _, column in ranked[:1]]
    else:
        times = [c for c in others if not _DERIVED.search(c.name) and not _BOOKKEEPING.fullmatch(c.name)]
    if not times:
        return None
    essential = ("n", "m", "batch", "route", "state")
    repeated = next((role for role, index in claims if role in essential and roles[role] != index), None)
    variants = tuple(
        index
        for role, index in claims
        if role == "variant" or (role in ("nrhs", "upper") and roles[role] != index)
    )
    return Header(titles, roles, variants, tuple(times), repeated)
