"""Routes that work out all they can once for each kind of call: its shapes, its options and its strides."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any, Protocol

import torch
from torch import Tensor

from autotune.core.unrolled import for_each, unrolled
from autotune.gpu.build import Build
from autotune.ops.checking import as_tuple
from autotune.ops.declaration import Op
from autotune.ops.running.call_layouts import CallLayouts
from autotune.ops.running.launches import Card
from autotune.ops.running.routes import Call, Route

_MAX_CALLS = 1024  # kinds of call that a route keeps ready
_MAX_VIEWS = 64  # of one kind

# From a call's arguments: its layouts, and a function of tensors that are laid out so.
Prepare = Callable[[Sequence[Any]], tuple[CallLayouts, Call]]


class Device(Protocol):
    """The current GPU, or in tests an emulator."""

    empty: Callable[..., Tensor]  # from a shape, strides and a dtype

    def clear(self, address: int, count: int) -> None:
        """So many 32-bit words."""

    def is_set(self, flag: int) -> bool:
        """It waits for the stream. In a capture it cannot, and says no."""

    def card(self) -> Card: ...

    def block_shape(self, build: Build) -> Sequence[int]: ...

    def launcher(
        self, build: Build, blocks: int, threads: int, shared_bytes: int
    ) -> Callable[[bytes], None]: ...


def _with_any_copies(posed: CallLayouts, call: Call) -> Call:
    copies = posed.copies

    def with_copies(*inputs: Tensor) -> Any:
        given = (
            copies[at].empty(each.device).copy_(each) if at in copies else each
            for at, each in enumerate(inputs)
        )
        first, *others = as_tuple(call(*given))
        first = posed.returned[0].holding(first)
        return (first, *others) if others else first

    return with_copies if copies or posed.outputs != posed.returned else call


def _for_any_strides(op: Op, dtype: torch.dtype, rest: Sequence[Any], prepare: Prepare) -> Call:
    """`rest` are the arguments after the tensors."""
    ready: dict[Hashable, Call] = {}

    def add(key: Hashable, *inputs: Tensor) -> Call:
        if len(ready) >= _MAX_VIEWS:
            ready.clear()
        call = ready[key] = _with_any_copies(*prepare((*inputs, *rest)))
        return call

    view = "{}.stride()" + ", {}.is_conj()" * dtype.is_complex + ", {}.is_neg()" * op.gets_negated_views
    tensors = for_each("{}", len(op.inputs))
    source = f"""
        def function({tensors}):
            key = {for_each(view, len(op.inputs))}
            return (find(key) or add(key, {tensors}))({tensors})
    """
    return unrolled(source, find=ready.get, add=add)


def route_by_strides(op: Op, prepare: Prepare) -> Route:
    count = len(op.inputs)

    @functools.lru_cache(maxsize=_MAX_CALLS)
    def call_for(first: torch.Size, last: torch.Size, dtype: torch.dtype, index: int, *rest: Any) -> Call:
        return _for_any_strides(op, dtype, rest, prepare)

    def specialised(*arguments: Any) -> Call:
        first = arguments[0]
        return call_for(
            first.shape, arguments[count - 1].shape, first.dtype, first.get_device(), *arguments[count:]
        )

    def call(*arguments: Any) -> Any:
        inputs = arguments[:count] if op.gets_negated_views else map(Tensor.resolve_neg, arguments[:count])
        return specialised(*arguments)(*inputs)

    return Route(call, specialised=specialised)
