"""A class is the problems of one op, dtype and options whose sizes round up to the same powers of two."""

from __future__ import annotations

from autotune.core.axes import Size
from autotune.core.problem import Problem


def rounded_up(size: int) -> int:
    return 1 << (size - 1).bit_length()


def class_of(problem: Problem) -> Problem:
    """Its largest problem stands for a class."""
    sizes = (axis for axis in problem.values if isinstance(axis, Size))
    return problem.with_values({axis: rounded_up(axis.code(problem)) for axis in sizes})
