"""The routes to an op's solve kernels: the whole op in one launch (docs/solve-kernels.md)."""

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
    inputs = ["matrices" if at == op.matrices_at else name for at, name in enumerate(op.inputs)]
    outputs = posed.steps.outputs
    fields = (
        f"{name}.data_ptr()" if name in (*inputs, *outputs) else name if name == "constants" else "0"
        for name in FIELDS
    )
    lines = [
        f"def function({', '.join(inputs)}):",
        *(f"    {name} = empty(*for_{name})" for name in outputs),
        f"    launch(pack({', '.join(fields)}))",
        *["    set_conj(solution, True)"] * posed.outputs[0].is_conjugated,
        f"    return {', '.join(outputs)}",
    ]
    allocations = {
        f"for_{name}": (each.shape, each.strides, each.dtype)
        for name, each in zip(outputs, posed.outputs, strict=True)
    }
    steps = {"empty": device.empty, "launch": launch, "pack": ARGUMENT.pack, "set_conj": torch._C._set_conj}
    return unrolled("\n".join(lines), constants=posed.constants(blocks), **allocations, **steps)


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


def _for_any_strides(route: str, op: Op, dtype: torch.dtype, rest: Sequence[Any], device: Device) -> Call:
    """`rest` are the arguments after the tensors."""
    ready: dict[Hashable, Call] = {}

    def prepare(key: Hashable, *inputs: Tensor) -> Call:
        if len(ready) >= _MAX_VIEWS:
            ready.clear()
        call = ready[key] = _prepared(route, op, (*inputs, *rest), device)
        return call

    view = "{}.stride()" + ", {}.is_conj()" * dtype.is_complex + ", {}.is_neg()" * op.gets_negated_views
    tensors = for_each("{}", len(op.inputs))
    source = f"""
        def function({tensors}):
            key = {for_each(view, len(op.inputs))}
            return (find(key) or prepare(key, {tensors}))({tensors})
    """
    return unrolled(source, find=ready.get, prepare=prepare)


def route_on(device: Device, setup: Setup) -> Route:
    op, count = OPS[setup.spec.op], len(OPS[setup.spec.op].inputs)

    @functools.lru_cache(maxsize=_MAX_CALLS)
    def call_for(first: torch.Size, last: torch.Size, dtype: torch.dtype, index: int, *rest: Any) -> Call:
        return _for_any_strides(setup.spec.name, op, dtype, rest, device)

    def specialised(*arguments: Any) -> Call:
        first = arguments[0]
        return call_for(
            first.shape, arguments[count - 1].shape, first.dtype, first.get_device(), *arguments[count:]
        )

    def call(*arguments: Any) -> Any:
        inputs = arguments[:count] if op.gets_negated_views else map(Tensor.resolve_neg, arguments[:count])
        return specialised(*arguments)(*inputs)

    return Route(call, specialised=specialised)


def load(setup: Setup) -> Route:
    from autotune.ops.running.on_gpu import CurrentGpu

    return route_on(CurrentGpu(), setup)
