"""All that a planner may know of a call: its sizes, options and strides, but no tensor."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace

from autotune.core.axes import NRHS, Option, Value
from autotune.core.problem import Problem
from autotune.core.releases import TorchBuild
from autotune.kernels.arguments import Pointer, Struct
from autotune.kernels.kernel import ITEM_BYTES

VECTOR_STRIDES = Struct("VectorStrides", matrix="i64", repeat="i64", vector="i64", row="i64")


@dataclass(frozen=True)
class Allocation:
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: str
    is_conjugated: bool = False  # it is returned as a conjugated view
    is_zeroed: bool = False  # before the first launch


@dataclass(frozen=True)
class View:
    """A batch of matrices. Their vectors are their columns, or their rows in a solve from the right."""

    start: Pointer | None = None
    matrix: int = 0  # the strides, in elements
    repeat: int = 0  # where one matrix is broadcast over several of these
    vector: int = 0
    row: int = 0
    is_conjugated: bool = False

    @classmethod
    def column_major(cls, start: Pointer | None, rows: int, columns: int) -> View:
        return cls(start, rows * columns, 0, rows, 1)

    @property
    def strides(self) -> tuple[int, int, int, int]:
        """For a field of the type VECTOR_STRIDES."""
        return self.matrix, self.repeat, self.vector, self.row

    def transposed(self, is_wanted: bool = True) -> View:
        return replace(self, vector=self.row, row=self.vector) if is_wanted else self

    def conjugated(self, is_wanted: bool = True) -> View:
        return replace(self, is_conjugated=self.is_conjugated != is_wanted)

    def adjoint(self, is_wanted: bool = True) -> View:
        return self.transposed(is_wanted).conjugated(is_wanted)

    def from_entry(self, row: int, vector: int, item_bytes: int) -> View:
        """The part below and to the right of it."""
        shift = (row * self.row + vector * self.vector) * item_bytes
        return replace(self, start=self.start and replace(self.start, offset=self.start.offset + shift))

    def upside_down(self, rows: int, item_bytes: int) -> View:
        return replace(self.from_entry(rows - 1, 0, item_bytes), row=-self.row)


ABSENT = View()


@dataclass(frozen=True)
class Call:
    problem: Problem
    forms: Mapping[Option, Value]
    stock: TorchBuild  # a backward pass reads a call's results, and so they must be what this build expects
    inputs: tuple[str, ...]  # by their names in the op's declaration
    outputs: Mapping[str, Allocation]
    batch: int  # of the matrices, before they are broadcast
    matrices: View
    is_contiguous: bool  # as the program gave them
    rhs: View = ABSENT
    solution: View = ABSENT  # the first output, if there are right-hand sides

    @property
    def item_bytes(self) -> int:
        return ITEM_BYTES[self.problem.dtype]

    @property
    def nrhs(self) -> int:
        return NRHS.code(self.problem) or 1

    @property
    def repeats(self) -> int:
        return self.problem.batch // self.batch

    @property
    def vectors(self) -> int:
        """The right-hand sides that each matrix meets, in all its repeats."""
        return self.repeats * self.nrhs

    def pointer_to(self, name: str) -> Pointer | None:
        """An input or an output, if the op has one of this name."""
        names = [*self.inputs, *self.outputs]
        return Pointer(names.index(name)) if name in names else None
