"""The route itself, which makes a schedule for each kind of call."""

from __future__ import annotations

import pkgutil
from collections.abc import Sequence
from typing import Any

from autotune.ops.registry import OPS
from autotune.ops.running.blocked.schedule import Schedule
from autotune.ops.running.by_strides import Device, route_by_strides
from autotune.ops.running.call_layouts import CallLayouts
from autotune.ops.running.routes import Call, Route, Setup


def route_on(device: Device, setup: Setup) -> Route:
    op = OPS[setup.spec.op]
    assert op.blocked
    add_launches = pkgutil.resolve_name(op.blocked.schedule)

    def prepare(arguments: Sequence[Any]) -> tuple[CallLayouts, Call]:
        schedule = Schedule(CallLayouts(op, arguments), device)
        add_launches(schedule, *arguments)
        return schedule.posed, schedule.call()

    return route_by_strides(op, prepare)


def load(setup: Setup) -> Route:
    from autotune.ops.running.on_gpu import CurrentGpu

    return route_on(CurrentGpu(), setup)
