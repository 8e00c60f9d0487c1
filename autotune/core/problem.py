"""A problem is what gets timed and looked up: an op, a dtype, and a value on each of the op's axes."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from autotune.core.axes import BATCH, Axis, N, Size, Value, every_axis, in_order
from autotune.core.spans import Span

Values = Mapping[Any, Value | None] | Iterable[tuple[Axis, Value | None]]


@dataclass(frozen=True, slots=True, init=False)
class Problem:
    op: str
    dtype: str
    n: int
    batch: int
    others: tuple[tuple[Axis, Value], ...] = ()  # a timings file may leave some of the op's axes out

    def __init__(self, op: str, dtype: str, n: int, batch: int, others: Values = ()) -> None:
        """An axis whose value is None is left out."""
        given = [(axis, value) for axis, value in dict(others).items() if value is not None]
        if len(given) > 1:
            given.sort(key=lambda pair: pair[0].order)
        for name, value in ("op", op), ("dtype", dtype), ("n", n), ("batch", batch), ("others", tuple(given)):
            object.__setattr__(self, name, value)

    def __lt__(self, other: Problem) -> bool:
        own, theirs = (self.op, self.dtype, self.n, self.batch), (other.op, other.dtype, other.n, other.batch)
        if own != theirs:
            return own < theirs
        axes = in_order(axis for axis, _ in (*self.others, *other.others))
        return self.point(axes) < other.point(axes)

    def get(self, axis: Axis) -> Value | None:
        """Its value on an axis other than n and batch."""
        for own, value in self.others:
            if own.name == axis.name:
                return value
        return None

    def with_values(self, values: Mapping[Any, Value | None]) -> Problem:
        changed = {**self.values, **values}
        n, batch = changed.pop(N) or 0, changed.pop(BATCH) or 0
        return Problem(self.op, self.dtype, int(n), int(batch), changed)

    def point(self, axes: Iterable[Axis]) -> tuple[int, ...]:
        return tuple([axis.code(self) for axis in axes])

    def place(self, axes: Iterable[Axis]) -> list[float]:
        """Where it lies, for distances."""
        return [axis.position(axis.code(self)) for axis in axes]

    @property
    def op_and_dtype(self) -> tuple[str, str]:
        return self.op, self.dtype

    @property
    def shape(self) -> tuple[int, int]:
        return self.n, self.batch

    @property
    def values(self) -> dict[Axis, Value]:
        return {N: self.n, BATCH: self.batch, **dict(self.others)}

    @property
    def other_sizes(self) -> dict[Size, int]:
        return {axis: int(value) for axis, value in self.others if isinstance(axis, Size)}

    @property
    def values_by_name(self) -> dict[str, Value]:
        return {axis.name: value for axis, value in self.values.items()}

    @property
    def record(self) -> dict[str, Value]:
        """As the keys of a JSON object."""
        return {"op": self.op, "dtype": self.dtype, **self.values_by_name}

    @property
    def elements(self) -> int:
        return self.n**2 * self.batch

    @property
    def largest_input(self) -> int:
        """No input has more elements than this."""
        *_, second, longest = sorted([self.n, self.n, *self.other_sizes.values()])
        return second * longest * self.batch

    @property
    def work(self) -> int:
        return self.n**3 * self.batch

    @property
    def variant(self) -> str:
        """What there is to say beyond n and batch."""
        return ", ".join(axis.describe(Span(axis.code(self), axis.code(self))) for axis, _ in self.others)

    @property
    def without_op(self) -> str:
        return f"{self.dtype}, n {self.n}, batch {self.batch}, {self.variant}".removesuffix(", ")

    def __str__(self) -> str:
        return f"{self.op} {self.without_op}"


def axes_of(problems: Iterable[Problem]) -> tuple[Axis, ...]:
    """Every axis that any of them has."""
    return every_axis({axis for problem in problems for axis, _ in problem.others})


def nearest_to(problem: Problem, candidates: Sequence[Problem]) -> tuple[float, int]:
    """The distance to the nearest candidate, and its index."""
    axes = axes_of([problem, *candidates])
    place = problem.place(axes)
    return min((math.dist(place, other.place(axes)), index) for index, other in enumerate(candidates))
