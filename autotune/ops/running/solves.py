"""The routes to an op's solve kernels: the whole op in one launch (docs/solve-kernels.md)."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Hashable, Sequence
from itertools import starmap
from typing import Any, Protocol

import torch
from torch import Tensor

from autotune.gpu.build import Build
from autotune.ops.checking import as_tuple
from autotune.ops.declaration import Op
from autotune.ops.registry import OPS
from autotune.ops.running.launches import Card
from autotune.ops.running.routes import Call, Route, Setup
from autotune.ops.running.solve_calls import ARGUMENT, FIELDS, SolveCall

_MAX_CALLS = 1024  # kinds of call that a route keeps ready
_MAX_VIEWS = 64  # of one kind


class Device(Protocol):
    """The current GPU, or in tests an emulator."""

    empty: Callable[..., Tensor]  # from a shape, strides and a dtype

    def card(self) -> Card: ...

    def block_shape(self, build: Build) -> Sequence[int]: ...

    def launcher(
        self, build: Build, blocks: int, threads: int, shared_bytes: int
    ) -> Callable[[bytes], None]: ...


def _one_launch(route: str, op: Op, posed: SolveCall, device: Device) -> Call:
    """The host is most of a small call, so all that can be is worked out here."""
    blocks = posed.work.blocks(route, device.card(), device.block_shape)
    launch = device.launcher(blocks.build, blocks.count, blocks.threads, blocks.shared_bytes)
    constants, empty, pack, address_of = posed.constants(blocks), device.empty, ARGUMENT.pack, Tensor.data_ptr
    allocations = [(each.shape, each.strides, each.dtype) for each in posed.outputs]
    is_conjugated, is_alone = posed.outputs[0].is_conjugated, len(allocations) == 1
    inputs = ("matrices" if at == op.matrices_at else name for at, name in enumerate(op.inputs))
    names = [*inputs, *posed.steps.outputs, "constants"]
    as_fields = operator.itemgetter(*(names.index(name) if name in names else -1 for name in FIELDS))

    def call(*inputs: Tensor) -> Any:
        outputs = tuple(starmap(empty, allocations))
        launch(pack(*as_fields((*map(address_of, inputs + outputs), constants, 0))))
        if is_conjugated:
            torch._C._set_conj(outputs[0], True)
        return outputs[0] if is_alone else outputs

    return call


def _prepared(route: str, op: Op, arguments: Sequence[Any], device: Device) -> Call:
    """For tensors with these very strides."""
    posed = SolveCall(op, arguments)
    call, copies = _one_launch(route, op, posed, device), posed.copies

    def with_copies(*inputs: Tensor) -> Any:
        given = (
            copies[at].empty(each.device).copy_(each) if at in copies else each
            for at, each in enumerate(inputs)
        )
        first, *others = as_tuple(call(*given))
        first = posed.returned[0].holding(first)
        return (first, *others) if others else first

    return with_copies if copies or posed.outputs != posed.returned else call


def _for_any_strides(route: str, op: Op, rest: Sequence[Any], device: Device) -> Call:
    """`rest` are the arguments after the tensors."""
    ready: dict[Hashable, Call] = {}

    def prepare(key: Hashable, *inputs: Tensor) -> Call:
        if len(ready) >= _MAX_VIEWS:
            ready.clear()
        ready[key] = _prepared(route, op, (*inputs, *rest), device)
        return ready[key]

    def with_one(matrices: Tensor) -> Any:
        key = matrices.stride(), matrices.is_conj(), matrices.is_neg()
        return (ready.get(key) or prepare(key, matrices))(matrices)

    def with_two(one: Tensor, other: Tensor) -> Any:
        key = one.stride(), other.stride(), one.is_conj(), other.is_conj(), one.is_neg(), other.is_neg()
        return (ready.get(key) or prepare(key, one, other))(one, other)

    def with_pivots(one: Tensor, pivots: Tensor, other: Tensor) -> Any:
        views = one.is_conj(), other.is_conj(), one.is_neg(), other.is_neg()
        key = one.stride(), pivots.stride(), other.stride(), views
        return (ready.get(key) or prepare(key, one, pivots, other))(one, pivots, other)

    ways: tuple[Call, ...] = with_one, with_two, with_pivots
    return ways[len(op.inputs) - 1]


def route_on(device: Device, setup: Setup) -> Route:
    op, count = OPS[setup.spec.op], len(OPS[setup.spec.op].inputs)

    @functools.lru_cache(maxsize=_MAX_CALLS)
    def call_for(first: torch.Size, last: torch.Size, dtype: torch.dtype, index: int, *rest: Any) -> Call:
        return _for_any_strides(setup.spec.name, op, rest, device)

    def specialised(*arguments: Any) -> Call:
        first = arguments[0]
        return call_for(
            first.shape, arguments[count - 1].shape, first.dtype, first.get_device(), *arguments[count:]
        )

    def call(*arguments: Any) -> Any:
        return specialised(*arguments)(*arguments[:count])

    return Route(call, specialised=specialised)


def load(setup: Setup) -> Route:
    from autotune.ops.running.on_gpu import CurrentGpu

    return route_on(CurrentGpu(), setup)
