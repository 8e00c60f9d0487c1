"""What a call asks of the solve kernels, whatever its sizes and strides (headers/solves.cuh)."""

from __future__ import annotations

from dataclasses import dataclass
from enum import IntEnum


class Diagonal(IntEnum):
    """Of one substitution."""

    SKIPPED, ONES, DIVIDES = range(3)


class Swaps(IntEnum):
    NONE, FIRST, LAST = range(3)


@dataclass(frozen=True)
class Factoring:
    """An LU of the matrices, made as stock would make it."""

    of_transpose: bool = False
    as_cusolver: bool = False  # which reads NaN as zero
    by_modulus: bool = False  # in choosing a complex pivot
    is_irregular: bool = False  # only stock itself can say what NaN and zeros give here


@dataclass(frozen=True)
class Substituting:
    """Solves Mx = b for each vector b, with the lower triangle of M and then with the upper.

    M is the given factor, or the LU that the launch has made, after the two changes that are named here.
    An op that has no right-hand sides solves for the identity's columns.
    """

    forward: Diagonal
    backward: Diagonal
    swaps: Swaps = Swaps.NONE
    is_transposed: bool = False
    is_conjugated: bool = False
    is_mirrored: bool = False  # the upper triangle is the adjoint of the lower


@dataclass(frozen=True)
class Steps:
    """An op's `SolveKernels` name a function from the problem and a route's arguments to these.

    It may look at the strides of the tensors, but not at their values.
    """

    factoring: Factoring | None = None
    substituting: Substituting | None = None
    # The kernel's name for each of the op's outputs.
    outputs: tuple[str, ...] = ("solution",)
