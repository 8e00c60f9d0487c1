"""The routes to an op's solve kernels: the whole op in one launch (docs/kernels.md)."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from autotune.core.unrolled import unrolled
from autotune.ops.declaration import Op
from autotune.ops.registry import OPS
from autotune.ops.running.by_strides import Device, route_by_strides
from autotune.ops.running.routes import Call, Route, Setup
from autotune.ops.running.solve_calls import ARGUMENT, FIELDS, SolveCall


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


def route_on(device: Device, setup: Setup) -> Route:
    op = OPS[setup.spec.op]

    def prepare(arguments: Sequence[Any]) -> tuple[SolveCall, Call]:
        posed = SolveCall(op, arguments)
        return posed, _one_launch(setup.spec.name, op, posed, device)

    return route_by_strides(op, prepare)


def load(setup: Setup) -> Route:
    from autotune.ops.running.on_gpu import CurrentGpu

    return route_on(CurrentGpu(), setup)
