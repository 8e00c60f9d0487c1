"""What gets timed and looked up, and boxes of such things."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from itertools import groupby
from typing import TypeVar

_Label = TypeVar("_Label", bound=Hashable)

FAST = "fast"
SLOW = "slow"
STATES = (FAST, SLOW)
ANY = "any"  # stands for both states, where the state is not known
STOCK = "stock"
N_WEIGHT = 3.0


@dataclass(frozen=True, order=True, slots=True)
class Problem:
    op: str
    dtype: str
    n: int
    batch: int

    @property
    def shape(self) -> tuple[int, int]:
        return self.n, self.batch

    @property
    def elements(self) -> int:
        return self.n**2 * self.batch

    @property
    def work(self) -> int:
        return self.n**3 * self.batch

    def __str__(self) -> str:
        return f"{self.op} {self.dtype}, n {self.n}, batch {self.batch}"


def distance(one: Problem, other: Problem) -> float:
    """How unlike two shapes are. A factor in n changes more than the same factor in batch."""
    return math.hypot(N_WEIGHT * math.log(one.n / other.n), math.log(one.batch / other.batch))


@dataclass(frozen=True, slots=True)
class Span:
    """Inclusive integer bounds. `high` is None where there is no upper bound."""

    low: int = 1
    high: int | None = None

    def __contains__(self, value: int) -> bool:
        return self.low <= value and (self.high is None or value <= self.high)

    def __and__(self, other: Span) -> Span:
        highs = [high for high in (self.high, other.high) if high is not None]
        return Span(max(self.low, other.low), min(highs, default=None))

    @property
    def empty(self) -> bool:
        return self.high is not None and self.high < self.low

    def __str__(self) -> str:
        if self.high is None:
            return "any" if self.low == 1 else f"from {self.low}"
        return str(self.low) if self.low == self.high else f"{self.low}–{self.high}"


@dataclass(frozen=True, slots=True)
class Box:
    n: Span = Span()
    batch: Span = Span()

    def holds(self, n: int, batch: int) -> bool:
        return n in self.n and batch in self.batch

    def __and__(self, other: Box) -> Box:
        return Box(self.n & other.n, self.batch & other.batch)

    @property
    def empty(self) -> bool:
        return self.n.empty or self.batch.empty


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
