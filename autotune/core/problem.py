"""What gets timed and looked up, and boxes of such things."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import TypeVar

_Label = TypeVar("_Label", bound=Hashable)

FAST = "fast"
SLOW = "slow"
STATES = (FAST, SLOW)
ANY = "any"  # stands for both states, where the state is not known
STOCK = "stock"
N_WEIGHT = 3.0

# What a rule can split on. The last two are flags, 0 or 1, and nrhs is 0 where there is none.
AXES = ("n", "batch", "nrhs", "nrhs_is_n", "upper")
FLAGS = AXES[3:]
Point = tuple[int, int, int, int, int]
FACTOR_NAMES = {None: "", True: "upper", False: "lower"}  # by `upper`


@dataclass(frozen=True, slots=True)
class Problem:
    """`nrhs` and `upper` are None where the op has no such thing, or a timings file does not say."""

    op: str
    dtype: str
    n: int
    batch: int
    nrhs: int | None = None
    upper: bool | None = None

    def __lt__(self, other: Problem) -> bool:
        return (self.op, self.dtype, self.point) < (other.op, other.dtype, other.point)

    @property
    def kind(self) -> tuple[str, str]:
        return self.op, self.dtype

    @property
    def shape(self) -> tuple[int, int]:
        return self.n, self.batch

    @property
    def sizes(self) -> dict[str, int]:
        """n and batch, and nrhs and upper where there are any."""
        fields = {name: getattr(self, name) for name in ("n", "batch", "nrhs", "upper")}
        return {name: value for name, value in fields.items() if value is not None}

    @property
    def record(self) -> dict[str, str | int]:
        """As the keys of a JSON object."""
        return {"op": self.op, "dtype": self.dtype, **self.sizes}

    @property
    def point(self) -> Point:
        return self.n, self.batch, self.nrhs or 0, int(self.nrhs == self.n), int(bool(self.upper))

    @property
    def elements(self) -> int:
        return self.n**2 * self.batch

    @property
    def largest_input(self) -> int:
        """The elements of the matrices, or of the right-hand sides if those are more."""
        return self.n * max(self.n, self.nrhs or 0) * self.batch

    @property
    def work(self) -> int:
        return self.n**3 * self.batch

    @property
    def variant(self) -> str:
        """What there is to say beyond n and batch."""
        return ", ".join(filter(None, (f"nrhs {self.nrhs}" if self.nrhs else "", FACTOR_NAMES[self.upper])))

    @property
    def without_op(self) -> str:
        return f"{self.dtype}, n {self.n}, batch {self.batch}, {self.variant}".removesuffix(", ")

    def __str__(self) -> str:
        return f"{self.op} {self.without_op}"


def place(point: Sequence[int]) -> tuple[float, ...]:
    """Where a shape lies, for distances. A factor in n changes more than the same factor in batch."""
    n, batch, nrhs, nrhs_is_n, upper = point
    # The libraries have kernels of their own for one right-hand side, so that is a step apart.
    columns = math.log(nrhs) + 1 if nrhs > 1 else 0.0
    return N_WEIGHT * math.log(n), math.log(batch), columns, 0.5 * nrhs_is_n, 0.5 * upper


def distance(one: Problem, other: Problem) -> float:
    return math.dist(place(one.point), place(other.point))


@dataclass(frozen=True, slots=True)
class Span:
    """Inclusive integer bounds. `high` is None where there is no upper bound."""

    low: int = 1
    high: int | None = None

    def __contains__(self, value: int) -> bool:
        return self.low <= value and (self.high is None or value <= self.high)

    def nearest(self, value: int) -> int:
        return max(self.low, value if self.high is None else min(value, self.high))

    def meets(self, other: Span) -> bool:
        return self.low in other or other.low in self

    def __and__(self, other: Span) -> Span:
        highs = [high for high in (self.high, other.high) if high is not None]
        return Span(max(self.low, other.low), min(highs, default=None))

    @property
    def empty(self) -> bool:
        return self.high is not None and self.high < self.low

    def __str__(self) -> str:
        if self.high is None:
            return "any" if self.low <= 1 else f"from {self.low}"
        return str(self.low) if self.low == self.high else f"{self.low}–{self.high}"


NO, YES, EITHER = Span(0, 0), Span(1, 1), Span(0, 1)  # for a flag


@dataclass(frozen=True, slots=True)
class Box:
    n: Span = Span()
    batch: Span = Span()
    nrhs: Span = Span(0)
    nrhs_is_n: Span = EITHER
    upper: Span = EITHER

    @property
    def spans(self) -> tuple[Span, ...]:
        return self.n, self.batch, self.nrhs, self.nrhs_is_n, self.upper

    @property
    def bounds(self) -> dict[str, Span]:
        """The axes on which this box leaves something out."""
        return {
            axis: span for axis, span in zip(AXES, self.spans, strict=True) if span != getattr(_ALL, axis)
        }

    def holds(self, n: int, batch: int, nrhs: int | None = None, upper: bool | None = None) -> bool:
        return (
            n in self.n
            and batch in self.batch
            and (nrhs or 0) in self.nrhs
            and (nrhs == n) in self.nrhs_is_n
            and bool(upper) in self.upper
        )

    def __contains__(self, problem: Problem) -> bool:
        return self.holds(problem.n, problem.batch, problem.nrhs, problem.upper)

    def nearest(self, problem: Problem) -> Problem:
        """The problem, with its sizes brought inside."""
        n = self.n.nearest(problem.n)
        nrhs = problem.nrhs and self.nrhs.nearest(n if problem.nrhs == problem.n else problem.nrhs)
        return replace(problem, n=n, batch=self.batch.nearest(problem.batch), nrhs=nrhs)

    def meets(self, other: Box) -> bool:
        """As `&` and `empty`, but quick for the many pairs that already part on n or batch."""
        return self.n.meets(other.n) and self.batch.meets(other.batch) and not (self & other).empty

    def without(self, hole: Box) -> list[Box]:
        """The rest of this box, as boxes that do not overlap."""
        if not self.meets(hole):
            return [self]
        rest, box = [], self
        for axis, cut in hole.bounds.items():
            span = getattr(box, axis)
            sides = [Span(max(span.low, int(axis not in FLAGS)), cut.low - 1)]
            sides += [] if cut.high is None else [Span(cut.high + 1, span.high)]
            rest += [replace(box, **{axis: side}) for side in sides if not side.empty]
            box = replace(box, **{axis: span & cut})
        return rest

    def without_all(self, holes: Iterable[Box]) -> list[Box]:
        pieces = [self]
        for hole in filter(self.meets, holes):
            pieces = [rest for piece in pieces for rest in piece.without(hole)]
        return pieces

    def __and__(self, other: Box) -> Box:
        return Box(*(own & theirs for own, theirs in zip(self.spans, other.spans, strict=True)))

    @property
    def empty(self) -> bool:
        return any(span.empty for span in self.spans)


_ALL = Box()


def join_neighbours(boxes: Iterable[tuple[Box, _Label]]) -> list[tuple[Box, _Label]]:
    """Join boxes that are alike: along batch, and then along n. They come in order of n and then of batch."""
    joined: list[tuple[Box, _Label]] = []
    growing: dict[tuple[Span, _Label], int] = {}
    for n, band in groupby(boxes, lambda item: item[0].n):
        previous, growing = growing, {}
        for label, run in groupby(band, lambda item: item[1]):
            batches = [box.batch for box, _ in run]
            batch = Span(batches[0].low, batches[-1].high)
            index = growing[batch, label] = previous.get((batch, label), len(joined))
            if index == len(joined):
                joined.append((Box(n, batch), label))
            else:
                joined[index] = Box(Span(joined[index][0].n.low, n.high), batch), label
    return joined


def join_touching(boxes: Iterable[tuple[Box, _Label]]) -> list[tuple[Box, _Label]]:
    """Join boxes that are alike and together make a box, on any axis. They come in order of their corners."""

    def corner(item: tuple[Box, _Label]) -> list[int]:
        return [span.low for span in item[0].spans]

    joined = sorted(boxes, key=corner)
    before = None
    while len(joined) != before:
        before = len(joined)
        for axis in reversed(AXES):
            lines: dict[tuple[Box, _Label], list[Span]] = {}
            for box, label in joined:
                span, line = getattr(box, axis), lines.setdefault((replace(box, **{axis: Span()}), label), [])
                touches = line and line[-1].high == span.low - 1
                line.append(Span(line.pop().low, span.high) if touches else span)
            joined = sorted(
                (
                    (replace(box, **{axis: span}), label)
                    for (box, label), line in lines.items()
                    for span in line
                ),
                key=corner,
            )
    return joined
