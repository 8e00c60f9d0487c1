"""Running a plan from Python. `autotune.native` has a compiled executor for the same plans."""

from __future__ import annotations

import ctypes
import struct
from collections.abc import Callable
from typing import Any, Protocol

import torch
from torch import Tensor

from autotune.core.unrolled import for_each, unrolled
from autotune.errors import FLAGGED, LeftToStockError
from autotune.kernels.arguments import Pointer
from autotune.kernels.formulas import SYMBOLS, Formula, Number, Step, Tape
from autotune.kernels.kernel import Build
from autotune.kernels.plan import FLAG, Card, Launch, Plan, Product

_MOST_UNROLLED_STEPS = 24


class Device(Protocol):
    """A GPU, which must be current, or in tests an emulator."""

    empty: Callable[..., Tensor]  # from a shape, strides and a dtype

    def card(self) -> Card: ...

    def launcher(self, build: Build, is_cooperative: bool = False) -> Callable[[int, int, int, bytes], None]:
        """It takes the grid, the block, the bytes of shared memory and the argument."""

    def multiplier(self, product: Product) -> Callable[[int, int, int, int], None]:
        """It takes the batch, and the addresses of the two factors and of the target."""

    def clear(self, tensor: Tensor) -> None:
        """Fills an int32 tensor with zeros."""

    def flag(self) -> ctypes.c_int:
        """A zero that the kernels of one call can write to."""

    def was_set(self, flag: ctypes.c_int) -> bool:
        """Waits for the kernels, and clears the flag. A captured graph cannot wait, and gets False."""

    # The rest is for the compiled executor.

    def shared_flag(self) -> ctypes.c_int:
        """One for all threads."""

    def entry_points(self) -> tuple[int, ...]:
        """The addresses of the functions that launch, clear, give the stream, tell a capture, and wait."""

    def address_of(self, build: Build) -> int:
        """What the first of those takes for this build."""


class _Source:
    """A function's text. Its constants stay apart, so that many plans share one compilation."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self.values: dict[str, Any] = {}

    def name(self, value: Any) -> str:
        if isinstance(value, Formula):
            return f"register{value.register}"
        if isinstance(value, tuple) and any(isinstance(each, Formula) for each in value):
            return f"({', '.join(map(self.name, value))},)"
        name = f"value{len(self.values)}"
        self.values[name] = value
        return name

    def call(self, function: Callable[..., Any], *arguments: str) -> str:
        return f"{self.name(function)}({', '.join(arguments)})"

    def address(self, pointer: Pointer) -> str:
        start = (
            self.call(ctypes.addressof, "flag") if pointer == FLAG else f"tensor{pointer.tensor}.data_ptr()"
        )
        offset: Number = pointer.offset
        return f"{start} + {self.name(offset)}" if isinstance(offset, Formula) or offset else start

    def argument(self, launch: Launch) -> str:
        """What changes from call to call is packed between the runs of bytes that do not."""
        changing = [(offset, 8, self.address(pointer)) for offset, pointer in launch.pointers]
        changing += [(offset, size, self.name(formula)) for offset, size, formula in launch.formulas]
        codes, parts, end = "=", [], 0
        for offset, size, text in (*sorted(changing), (len(launch.argument), 0, "")):
            if offset > end:
                codes += f"{offset - end}s"
                parts.append(self.name(launch.argument[end:offset]))
            if size:
                codes, end = codes + ("I" if size == 4 else "q"), offset + size
                parts.append(text)
        return self.call(struct.Struct(codes).pack, *parts)

    def add_step(self, step: Launch | Product, device: Device) -> None:
        if isinstance(step, Launch):
            config = step.config
            geometry = map(self.name, (config.grid, config.block, config.shared_bytes))
            launch = device.launcher(config.build, config.is_cooperative)
            self.lines.append(self.call(launch, *geometry, self.argument(step)))
        else:
            starts = (self.address(view.start) for view in (step.left, step.right, step.target) if view.start)
            self.lines.append(self.call(device.multiplier(step), self.name(step.batch), *starts))

    def add_tape(self, tape: Tape, size: str) -> None:
        self.lines.append(f"register0 = {size}")
        for register, (step, one, other) in enumerate(tape.steps, 1):
            text = f"{self.name(one)} {SYMBOLS[step]} {self.name(other)}"
            is_condition = step >= Step.LESS
            self.lines.append(
                f"if not {text}: return NotImplemented" if is_condition else f"register{register} = {text}"
            )


def _in_a_loop(plan: Plan, device: Device) -> Callable[[list[int]], None]:
    """It takes the addresses of the tensors, and last the flag's. A formula keeps its present value."""

    def runner(step: Launch | Product) -> Callable[[list[int]], None]:
        if isinstance(step, Product):
            multiply, batch = device.multiplier(step), int(step.batch)
            views = step.left, step.right, step.target
            starts = [(view.start.tensor, int(view.start.offset)) for view in views if view.start]
            return lambda addresses: multiply(batch, *(addresses[at] + offset for at, offset in starts))
        config, fixed = step.config, bytearray(step.argument)
        launch = device.launcher(config.build, config.is_cooperative)
        geometry = int(config.grid), int(config.block), int(config.shared_bytes)
        pointers = [(place, pointer.tensor, int(pointer.offset)) for place, pointer in step.pointers]
        for place, size, formula in step.formulas:
            struct.pack_into("I" if size == 4 else "q", fixed, place, int(formula))

        def run(addresses: list[int]) -> None:
            argument = fixed.copy()
            for place, at, offset in pointers:
                struct.pack_into("q", argument, place, addresses[at] + offset)
            launch(*geometry, bytes(argument))

        return run

    runners = [*map(runner, plan.steps)]

    def run_all(addresses: list[int]) -> None:
        for run in runners:
            run(addresses)

    return run_all


def executor(plan: Plan, device: Device, tape: Tape | None = None, size: str = "") -> Callable[..., Any]:
    """A function from the input tensors to the outputs.

    A short plan gets no loop, since the host is most of its call. A long one would take too long to compile.

    With a tape, `size` is the code for its size. The function returns NotImplemented if a condition fails.
    """
    source = _Source()
    lines, name, call = source.lines, source.name, source.call
    # This comes first, since it may add conditions to the tape.
    loop = _in_a_loop(plan, device) if len(plan.steps) > _MOST_UNROLLED_STEPS else None
    if tape:
        source.add_tape(tape, size)
    tensors = [f"tensor{at}" for at in range(plan.inputs, plan.inputs + len(plan.allocations))]
    for tensor, each in zip(tensors, plan.allocations, strict=True):
        layout = each.shape, each.strides, getattr(torch, each.dtype)
        lines.append(f"{tensor} = {call(device.empty, *map(name, layout))}")
        if each.is_zeroed:
            lines.append(call(device.clear, tensor))
        if each.is_conjugated:
            lines.append(call(torch._C._set_conj, tensor, "True"))
    if plan.has_flag:
        lines.append(f"flag = {call(device.flag)}")
    if loop:
        pointers = [*map(Pointer, range(plan.inputs + len(tensors))), *[FLAG] * plan.has_flag]
        lines.append(call(loop, f"[{', '.join(map(source.address, pointers))}]"))
    for step in () if loop else plan.steps:
        source.add_step(step, device)
    if plan.has_flag:
        lines.append(f"if {call(device.was_set, 'flag')}: raise {call(LeftToStockError, name(FLAGGED))}")
    text = [
        f"def function({for_each('{}', plan.inputs)}):",
        *lines,
        f"return {', '.join(tensors[: plan.outputs])}",
    ]
    return unrolled("\n    ".join(text), **source.values)
