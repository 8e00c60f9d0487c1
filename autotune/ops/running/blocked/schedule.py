"""The launches of one kind of call, and the memory that they need."""

from __future__ import annotations

import struct
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from autotune.errors import FLAGGED, LeftToStockError, PastLimitError
from autotune.gpu.build import Build
from autotune.gpu.tensors import Allocation
from autotune.ops.running.by_strides import Device
from autotune.ops.running.call_layouts import CallLayouts
from autotune.ops.running.routes import Call

# The fields of the struct BlockedCall, in its order.
_VIEWS = "factor", "source", "target"
_ADDRESSES = (
    *_VIEWS, "counters", "pivots", "info", "has_flaw", "position", "order", "taus", "determinant",
    "logarithm", "residuals",
)  # fmt: skip
_NUMBERS = (
    "nrhs", "vectors", "batch", "rows", "n", "source_rows", "target_rows", "job", "vectors_a_block",
    "conjugates_factor", "conjugates_source", "has_unit_diagonal", "by_modulus", "cusolvers_panels",
)  # fmt: skip
_PACKED_ADDRESSES, _PACKED_CONSTANTS = struct.Struct(f"{len(_ADDRESSES)}P"), struct.Struct("14q12i")
_MAX_BLOCKS = 2**31 - 1


@dataclass(frozen=True)
class Address:
    """The tensors count from 1, through a call's inputs and then what it allocates. 0 is the null pointer."""

    tensor: int = 0
    offset: int = 0  # in bytes


@dataclass(frozen=True)
class View:
    """A batch of matrices or vectors. The strides are those of the struct VectorStrides."""

    start: Address = Address()
    matrix: int = 0
    repeat: int = 0
    vector: int = 0
    row: int = 0
    is_conjugated: bool = False

    @classmethod
    def column_major(cls, start: Address, rows: int, columns: int) -> View:
        return cls(start, rows * columns, 0, rows, 1)

    def transposed(self, is_wanted: bool = True) -> View:
        return replace(self, vector=self.row, row=self.vector) if is_wanted else self

    def conjugated(self, is_wanted: bool = True) -> View:
        return replace(self, is_conjugated=self.is_conjugated != is_wanted)

    def adjoint(self, is_wanted: bool = True) -> View:
        return self.transposed(is_wanted).conjugated(is_wanted)

    def upside_down(self, rows: int, item_bytes: int) -> View:
        start = replace(self.start, offset=self.start.offset + (rows - 1) * self.row * item_bytes)
        return replace(self, start=start, row=-self.row)


IDENTITY = View()  # as a source


class Schedule:
    """An op's function adds its launches in order. `call` then makes them for any tensors of this kind."""

    def __init__(self, posed: CallLayouts, device: Device) -> None:
        self.posed, self.problem, self.card, self._device = posed, posed.problem, device.card(), device
        self.dtype: torch.dtype = getattr(torch, posed.problem.dtype)
        self._allocations: list[Allocation] = []
        self._flag: Address | None = None
        self._launches: list[tuple[Callable[[bytes], None], list[tuple[int, int]], bytes]] = []
        self.outputs = [self._allocate(each.shape, each.strides, each.dtype) for each in posed.outputs]
        self._integers, self._count_of_integers = self._allocate((), (), torch.int32), 0

    def _allocate(self, *allocation: Any) -> Address:
        self._allocations.append(allocation)
        return Address(len(self.posed.inputs) + len(self._allocations))

    def numbers(self, count: int) -> Address:
        """A workspace of the problem's dtype."""
        return self._allocate((count,), (1,), self.dtype)

    def integers(self, count: int) -> Address:
        """A workspace that starts as zeros."""
        self._count_of_integers += count
        return replace(self._integers, offset=4 * (self._count_of_integers - count))

    def counters(self, chains: int) -> Address:
        return self.integers(1 + chains)

    def flag_for_stock(self) -> Address:
        """If a kernel sets it, the call is left to stock after all. Reading it waits for the device."""
        self._flag = self.integers(1)
        return self._flag

    def input(self, name: str) -> Address:
        return Address(1 + [*self.posed.op.inputs].index(name))

    @property
    def matrices(self) -> View:
        at, (between, rows, columns) = self.posed.op.matrices_at, self.posed.of_matrices() or (0, 0, 0)
        return View(Address(1 + at), between, 0, columns, rows, self.posed.inputs[at].is_conjugated)

    @property
    def rhs(self) -> View:
        if (at := self.posed.op.rhs_at) is None:
            return IDENTITY
        layout = self.posed.inputs[at]
        return View(Address(1 + at), *self.posed.of_vectors(layout) or (0, 0, 0, 0), layout.is_conjugated)

    @property
    def solution(self) -> View:
        layout = self.posed.outputs[0]
        return View(self.outputs[0], *self.posed.of_vectors(layout) or (0, 0, 0, 0), layout.is_conjugated)

    def launch(
        self, build: Build, blocks: int, threads: int, shared_bytes: int | None = None, **fields: Any
    ) -> None:
        """By default with the shared memory that the build asks for. A field that is not given is zero."""
        shared_bytes = self._device.block_shape(build)[0] if shared_bytes is None else shared_bytes
        if shared_bytes > self.card.shared_bytes:
            raise PastLimitError(
                f"it needs {shared_bytes >> 10} KiB of shared memory, and this card has less"
            )
        if blocks > _MAX_BLOCKS:
            raise PastLimitError("it needs more blocks than one launch can have")
        factor, source, target = views = [fields.get(name, View()) for name in _VIEWS]
        # What is stored for a conjugated target is the solution of the conjugate problem.
        fields |= {
            "conjugates_factor": factor.is_conjugated != target.is_conjugated,
            "conjugates_source": source.is_conjugated != target.is_conjugated,
            "batch": self.posed.batch.matrices,
            **{name: view.start for name, view in zip(_VIEWS, views, strict=True)},
        }
        strides = (stride for view in views for stride in (view.matrix, view.repeat, view.vector, view.row))
        addresses = (fields.get(name, Address()) for name in _ADDRESSES)
        self._launches.append((
            self._device.launcher(build, blocks, threads, shared_bytes),
            [(address.tensor, address.offset) for address in addresses],
            _PACKED_CONSTANTS.pack(*strides, *(fields.get(name, 0) for name in _NUMBERS)),
        ))  # fmt: skip

    def call(self) -> Call:
        count, integers, results = self._count_of_integers, self._integers.tensor, len(self.outputs)
        allocations: Sequence[Allocation] = [
            *self._allocations[:results],
            ((count,), (1,), torch.int32),
            *self._allocations[results + 1 :],
        ]
        empty, clear, pack, launches = (
            self._device.empty,
            self._device.clear,
            _PACKED_ADDRESSES.pack,
            self._launches,
        )
        is_conjugated, flag, is_set = self.posed.outputs[0].is_conjugated, self._flag, self._device.is_set

        def call(*inputs: Tensor) -> Any:
            made = [empty(*allocation) for allocation in allocations]
            starts = [0, *map(Tensor.data_ptr, inputs), *map(Tensor.data_ptr, made)]
            clear(starts[integers], count)
            for launch, addresses, constants in launches:
                launch(pack(*[starts[tensor] + offset for tensor, offset in addresses]) + constants)
            if flag and is_set(starts[integers] + flag.offset):
                raise LeftToStockError(FLAGGED)
            if is_conjugated:
                torch._C._set_conj(made[0], True)
            return made[0] if results == 1 else tuple(made[:results])

        return call
