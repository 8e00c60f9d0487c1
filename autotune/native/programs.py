"""What the compiled executor replays, as the 64-bit words that executor.cpp reads in the same order."""

from __future__ import annotations

import array
import ctypes
import functools
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from autotune.gpu.tensors import name_of
from autotune.gpu.torch_libraries import torch_library
from autotune.kernels.execute import Device
from autotune.kernels.formulas import Formula, Number, Tape
from autotune.kernels.plan import FLAG, Launch, Plan

# The sizes of executor.cpp's arrays.
_MAX_ALLOCATIONS, _MAX_DIMENSIONS, _MAX_STEPS, _MAX_ARGUMENT_BYTES = 24, 64, 512, 1024
_NO_TENSOR = -1


def _number(number: Number) -> int:
    return 2 * number.register + 1 if isinstance(number, Formula) else 2 * number


@functools.cache
def _dtype(name: str) -> int:
    return int(getattr(torch_library("cpu"), f"aoti_torch_dtype_{name}")())


@functools.cache
def _text(text: str) -> ctypes.Array[ctypes.c_char]:
    """It lasts as long as the process."""
    return ctypes.create_string_buffer(text.encode())


def _opening(
    inputs: Sequence[Tensor], varying: Sequence[int], tape: Tape | None, count: int
) -> Iterator[int]:
    """When it applies. The `varying` inputs start with the tape's size. `count` is an address, or 0."""
    steps = tape.steps if tape else []
    yield from (varying[0] if varying else 0, len(steps))
    for step, one, other in steps:
        yield from (step, _number(one), _number(other))
    yield from (
        _number(tape.size if tape and at in varying else (*each.shape, 1)[0])
        for at, each in enumerate(inputs)
    )
    yield count


def _launch(launch: Launch, device: Device, flag: int) -> Iterator[int]:
    config, argument = launch.config, array.array("q", launch.argument)
    yield device.address_of(config.build)
    yield from map(_number, (config.grid, config.block, config.shared_bytes))
    yield from (len(argument), *argument, len(launch.pointers) + len(launch.formulas))
    for offset, pointer in launch.pointers:
        tensor, past_it = (_NO_TENSOR, flag) if pointer == FLAG else (pointer.tensor, pointer.offset)
        yield from (offset, 8, tensor, _number(past_it))
    for offset, size, formula in launch.formulas:
        yield from (offset, size, _NO_TENSOR, _number(formula))


def _allocation(dtype: str, shape: Sequence[Number], strides: Sequence[Number]) -> Iterator[int]:
    yield from (_dtype(dtype), len(shape), *map(_number, (*shape, *strides)))


def can_replay(plan: Plan, tape: Tape | None) -> bool:
    """The stable interface cannot mark a tensor as conjugated.

    Products and cooperative launches are for calls so long that Python's share does not count.
    """
    return (
        all(isinstance(step, Launch) and not step.config.is_cooperative for step in plan.steps)
        and not any(each.is_conjugated or len(each.shape) > _MAX_DIMENSIONS for each in plan.allocations)
        and len(plan.allocations) <= _MAX_ALLOCATIONS
        and all(len(launch.argument) <= _MAX_ARGUMENT_BYTES for launch in plan.launches)
        and (not tape or len(tape.steps) <= _MAX_STEPS)
    )


def for_a_plan(
    plan: Plan,
    device: Device,
    inputs: Sequence[Tensor],
    varying: Sequence[int],
    tape: Tape | None,
    count: int = 0,
    late_flag: int = 0,
) -> list[int]:
    """With the address of a `late_flag` it does not wait, and leaves calls to Python while that is set."""
    has_other_devices = inputs[0].is_cuda and torch.cuda.device_count() > 1
    waits = plan.has_flag and not late_flag
    flag = ctypes.addressof(device.shared_flag()) if waits else late_flag
    words = [*_opening(inputs, varying, tape, count), True, *device.entry_points()]
    words += flag, waits, has_other_devices
    words.append(len(plan.allocations))
    for each in plan.allocations:
        words += (
            *_allocation(each.dtype, each.shape, each.strides),
            _number(each.shape[0] if each.is_zeroed else 0),
        )
    return [
        *words,
        len(plan.launches),
        *(word for each in plan.launches for word in _launch(each, device, flag)),
    ]


def _out_like(result: Tensor, tape: Tape | None, all_vary: bool) -> Iterator[int]:
    """Stock resizes one that is empty, which takes longer."""
    dtype, fits = name_of(result.dtype), result.numel() and result.dim() <= _MAX_DIMENSIONS
    if fits and not tape:
        return _allocation(dtype, result.shape, result.stride())
    if fits and tape and all_vary and result.stride(0) * tape.size.value == result.numel():
        return _allocation(dtype, (tape.size, *result.shape[1:]), result.stride())
    return _allocation(dtype, (0,), (1,))


def for_stock(
    operator: str,
    results: Sequence[Tensor],
    inputs: Sequence[Tensor],
    varying: Sequence[int],
    tape: Tape | None,
    count: int,
) -> list[int]:
    """After the call's own arguments, the operator is given an `out` for each of these results."""
    name, _, overload = operator.partition(".")
    names = (ctypes.addressof(_text(each)) for each in (f"aten::{name}", overload))
    outs = (word for each in results for word in _out_like(each, tape, len(varying) == len(inputs)))
    return [*_opening(inputs, varying, tape, count), False, *names, len(results), *outs]
