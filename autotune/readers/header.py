"""What each column of a timings table means."""

from __future__ import annotations

import functools
import re
from collections.abc import Sequence
from dataclasses import dataclass

from autotune.readers.vocabulary import MICROSECONDS

_ROLE_NAMES = {
    "op": "op operation operator function",
    "dtype": "dtype type datatype precision",
    "n": "n size matrixsize matrixsizen dim dims dimension dimensions sizes shape shapes "
    "inputshape input sizedetail",
    "batch": "batch batches batchsize batchsizes batchcount nbatch nummatrices b bs",
    "route": "route backend library method algorithm implementation",
    "state": "state",
    "gpu": "gpu card device machine",
    "unit": "unit units timeunit",
    "status": "status",
    "nrhs": "nrhs rhs k numrhs righthandsides",
    "upper": "upper uplo triangle",
    "m": "m",
    # Rows that differ in one of these are different problems, which a table cannot tell apart.
    "variant": "trans adjoint left pivot layout threads",
}
ROLES = {name: role for role, names in _ROLE_NAMES.items() for name in names.split()}
# These give the route only in a table that has one column of times and no other column for it.
_MAY_GIVE_ROUTES = ("driver", "impl", "provider", "kernel", "variant", "benchmark", "name")
_TIME_WORDS = ("time", "median", "mean", "avg", "average", "latency", "duration", "elapsed", "runtime", "")
_DERIVED = re.compile(
    r"speed.?up|ratio|%|\bvs\b|/|flops|\b(std|stdev|iqr|diff|delta|gain|winner|best|notes?|improvement|slowdown"
    r"|errors?|residuals?|accuracy)\b"
)
_RATE = re.compile(r" ?\b[kmgt]?(?:flops?|b|ops)(?:/s(?:ec)?|s)$")
_BOOKKEEPING = re.compile(
    r"|#|id|no\.?|row|index|unnamed: \d+|round|run|rep|repeat|trial|comments?|iterations|seed"
)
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


@functools.lru_cache(maxsize=1024)
def role_of(title: str) -> str | None:
    return ROLES.get(role_key(title))


def is_derived(name: str) -> bool:
    """Whether it names something that is worked out from times, such as a speed-up."""
    return bool(_DERIVED.search(name))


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
    claims = [(role_of(title), index) for index, title in enumerate(titles)]
    if labelled_rows:
        claims = [("n", 0), *((None, index) for _, index in claims[1:])]
    roles = {role: index for role, index in reversed(claims) if role and role != "variant"}
    if "n" not in roles:
        return None
    others = [_time_column(index, titles[index]) for role, index in claims if role is None]
    ranked = sorted((rank, c.index, c) for c in others if (rank := _rank_as_time(c)) is not None)
    named = next((titles.index(name) for name in _MAY_GIVE_ROUTES if name in titles), None)
    if named is not None and ranked and ranked[0][2].name in _TIME_WORDS:
        roles.setdefault("route", named)
    if "route" in roles:
        times = [column for _, _, column in ranked[:1]]
    else:
        times = [c for c in others if not is_derived(c.name) and not _BOOKKEEPING.fullmatch(c.name)]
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


def may_give_n(titles: Sequence[str], first_row: Sequence[str]) -> list[str]:
    """In a table that has times and no column named as n, the columns of whole numbers that have no role."""
    columns = [_time_column(index, title.lower()) for index, title in enumerate(titles) if len(title) < 200]
    if not any(column.microseconds for column in columns) or "n" in map(role_of, titles):
        return []
    unknown = (
        c for c in columns if not (c.microseconds or role_of(c.title) or _BOOKKEEPING.fullmatch(c.name))
    )
    return [f"'{titles[column.index]:.40}'" for column in unknown if first_row[column.index].isdigit()]
