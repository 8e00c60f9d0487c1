"""The argument that the steps of the tridiagonal eigensolver share (tridiagonal.cuh)."""

from __future__ import annotations

from enum import IntEnum
from pathlib import Path

from autotune.kernels import large
from autotune.kernels.arguments import Struct
from autotune.kernels.call import VECTOR_STRIDES
from autotune.kernels.kernel import Kernel


class Job(IntEnum):
    FIND_SCALES, FIND_ORDER, CORRECT_GRAM, WRITE_RESULTS = range(4)


_ARGS = Struct(
    "EigenArgs",
    input="const T*",  # whose lower triangle is read
    values="Real*",
    vectors="T*",
    flag="int*",
    findings="int*",
    scales="Real*",  # of the rows, and then the negated diagonal
    order="int*",  # the row in each place
    places="int*",  # and the place of each row
    bands="double*",
    roots="double*",  # the eigenvalues of the tridiagonal matrix
    reflections="T*",  # null unless vectors are wanted
    taus="T*",
    spilled="T*",
    slots="void*",
    reciprocals="double*",  # of inverse iteration's pivots
    iterates="double*",
    unit_vectors="T*",
    sorted_vectors="T*",  # the eigenvectors, before their rows go back in order
    in_input=VECTOR_STRIDES,
    batch="int",
    n="int",
    pitch="int",
    reflection_count="int",  # in whole blocks
    team="int",  # the blocks that reduce one matrix
    row_capacity="int",  # of each of them
    spilled_rows="int",
    lanes="int",  # that look for one eigenvalue
    leaves_small_values="int",  # of a graded matrix, to stock
    job=Job,
)


def kernel(name: str) -> Kernel:
    return Kernel(name, Path(__file__).with_name(f"{name}.cu"), _ARGS, includes=(large.HEADERS,))
