"""The axes on which the calls of one op differ. Rules split on them, and files have a key for each.

Every op has n and batch, and declares any others. Each value on an axis has a code, which is a whole
number, so that a rule is a span of codes on every axis.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

from autotune.core.spans import YES, Span

if TYPE_CHECKING:
    from autotune.core.problem import Problem

Value = int | bool | str
SAME_AS_N = 0  # among the values to try for a size, it stands for n
N_WEIGHT = 3.0  # a factor in n changes a time more than the same factor in batch


@dataclass(frozen=True, eq=False)
class Axis:
    """An axis is known by its name, so a name must mean the same in every op."""

    name: str

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Axis) and self.name == other.name

    def __hash__(self) -> int:
        return hash(self.name)

    @property
    def order(self) -> tuple[int, str]:
        """Axes are listed as n, batch, the other sizes, and then the options."""
        return 2, self.name

    @property
    def title(self) -> str:
        """What a report calls it."""
        return self.name

    @property
    def declared(self) -> Axis:
        """The axis itself, or the one from which it is derived."""
        return self

    @property
    def whole(self) -> Span:
        """The span that leaves nothing out."""
        raise NotImplementedError

    def code(self, problem: Problem) -> int:
        raise NotImplementedError

    def position(self, code: int) -> float:
        """Where a code lies, for distances between problems."""
        return 0.5 * code

    def describe(self, span: Span) -> str:
        raise NotImplementedError


@dataclass(frozen=True, eq=False)
class Size(Axis):
    """A count, such as of rows. Its code is the count itself, or 0 where a problem does not give it."""

    usual: tuple[int, ...] = ()  # the values that programs use most, which a sweep tries most
    is_n_by_default: bool = False

    @property
    def whole(self) -> Span:
        return _FROM_ZERO

    @cached_property
    def is_n(self) -> SameAsN:
        return SameAsN(f"{self.name}_is_n", self)

    def code(self, problem: Problem) -> int:
        return int(problem.get(self) or 0)

    def position(self, code: int) -> float:
        # Where 1 is a usual value, the libraries have kernels of their own for it. So it lies a step apart.
        return math.log(code) + (1 in self.usual) if code > 1 else 0.0

    def describe(self, span: Span) -> str:
        return f"{self.name} {span}"


@dataclass(frozen=True, eq=False)
class _SizeOfEveryOp(Size):
    rank: int = 0
    weight: float = 1.0

    @property
    def order(self) -> tuple[int, str]:
        return self.rank, self.name

    @property
    def whole(self) -> Span:
        return _FROM_ONE

    def code(self, problem: Problem) -> int:
        size: int = getattr(problem, self.name)
        return size

    def position(self, code: int) -> float:
        return self.weight * math.log(code)


@dataclass(frozen=True, eq=False)
class SameAsN(Axis):
    """Whether a size equals n. No box in the two sizes could say that, and programs ask for it often."""

    size: Size

    @property
    def declared(self) -> Axis:
        return self.size

    @property
    def whole(self) -> Span:
        return _EITHER

    def code(self, problem: Problem) -> int:
        return int(problem.get(self.size) == problem.n)

    def describe(self, span: Span) -> str:
        return f"{self.size.name} {'=' if span == YES else '≠'} n"


@dataclass(frozen=True, eq=False)
class Option(Axis):
    """An argument of the op that takes one of a few values."""

    values: tuple[Value, ...]
    value_names: tuple[str, ...] = ()  # for a report, where the values do not speak for themselves
    noun: str = ""  # what those names describe
    default_at: int = 0  # among the values, for PyTorch's default

    @property
    def default(self) -> Value:
        return self.values[self.default_at]

    @property
    def order(self) -> tuple[int, str]:
        return 3, self.name

    @property
    def title(self) -> str:
        return self.noun or self.name

    @property
    def whole(self) -> Span:
        return Span(0, len(self.values) - 1)

    def code(self, problem: Problem) -> int:
        value = problem.get(self)
        return self.default_at if value is None else self.values.index(value)

    def values_in(self, span: Span) -> list[Value]:
        return [value for code, value in enumerate(self.values) if code in span]

    def name_of(self, value: Value) -> str:
        return self.value_names[self.values.index(value)] if self.value_names else str(value)

    def describe(self, span: Span) -> str:
        names = " or ".join(map(self.name_of, self.values_in(span)))
        return names if self.value_names else f"{self.name} {names}"


_FROM_ZERO, _FROM_ONE, _EITHER = Span(0), Span(1), Span(0, 1)

N = _SizeOfEveryOp("n", rank=0, weight=N_WEIGHT)
BATCH = _SizeOfEveryOp("batch", rank=1)

# The axes that have a parameter in `Table.choose`.
M = Size("m", usual=(SAME_AS_N,), is_n_by_default=True)  # rows, where matrices need not be square
NRHS = Size("nrhs", usual=(1, SAME_AS_N))  # right-hand sides
UPPER = Option("upper", (False, True), value_names=("lower", "upper"), noun="factor")

# Forms of a solve. They change which way it reads its matrices and not how much work it is, so they are no
# axes: a sweep times the default form, and its rules hold for all.
LEFT = Option("left", (False, True), default_at=1)
ADJOINT = Option("adjoint", (False, True))
UNITRIANGULAR = Option("unitriangular", (False, True))
FORMS = (LEFT, ADJOINT, UNITRIANGULAR)

# Every stored format and exported function has a place for these, whatever its op.
COMMON_AXES = (NRHS, UPPER)


def is_flag(axis: Axis) -> bool:
    """Whether files and exported code have it as false or true."""
    return isinstance(axis, SameAsN) or (isinstance(axis, Option) and axis.values == (False, True))


def in_order(axes: Iterable[Axis]) -> tuple[Axis, ...]:
    return tuple(sorted(set(axes), key=lambda axis: axis.order))


def every_axis(others: Iterable[Axis]) -> tuple[Axis, ...]:
    """n, batch, these axes, and those that are derived from them."""
    declared = {axis.declared for axis in others} - {N, BATCH}
    return in_order((N, BATCH, *declared, *(axis.is_n for axis in declared if isinstance(axis, Size))))
