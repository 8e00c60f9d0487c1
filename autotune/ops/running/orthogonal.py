"""The routes to an op's orthogonal kernels: the whole op in one launch (docs/kernels.md)."""

from __future__ import annotations

import ctypes
import pkgutil
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from autotune.core.problem import Problem
from autotune.errors import FLAGGED, LeftToStockError
from autotune.gpu.tensors import empty, readable
from autotune.ops.registry import OPS
from autotune.ops.running import layouts
from autotune.ops.running.launches import ADDRESSES, Card, Launch, kernels_for
from autotune.ops.running.on_gpu import CurrentGpu
from autotune.ops.running.routes import Route, Setup

_MAX_CALLS = 1024  # kinds of call that a route keeps ready
_NO_RHS = (0, 0, 0, 0)


def launch_for(route: str, problem: Problem, card: Card) -> Launch:
    launch: Launch = pkgutil.resolve_name(kernels_for(problem).launch)(route, problem, card)
    return launch


def prepared(launch: Launch, problem: Problem, batch: torch.Size) -> Callable[..., tuple[Tensor, ...]]:
    """A function of the input tensors. The host is most of a small call, so all else is worked out here."""
    gpu, may_flag = CurrentGpu(), OPS[problem.op].leaves_flaws_to_stock
    start = gpu.launcher(launch.build, launch.blocks, launch.threads, launch.shared_bytes)
    results = layouts.of_problem(problem, batch, on_gpu=True)
    allocations = [(each.shape, each.strides, each.dtype) for each in results]
    conjugated = [at for at, each in enumerate(results) if each.is_conjugated]
    workspace = (launch.workspace_bytes,), (1,), torch.uint8
    pack, constants, spills, last = (
        ADDRESSES.pack,
        launch.constants,
        launch.workspace_bytes,
        min(2, len(results) - 1),
    )

    def broadcast(tensor: Tensor) -> Tensor:
        return tensor if tensor.shape[:-2] == batch else tensor.expand(*batch, -1, -1)

    def call(matrices: Tensor, rhs: Tensor | None = None) -> tuple[Tensor, ...]:
        of_rhs: tuple[int, ...] = _NO_RHS
        if rhs is not None:
            matrices, (rhs, strides) = broadcast(matrices), readable(broadcast(rhs))
            of_rhs = rhs.data_ptr(), *strides
        source, strides = readable(matrices)
        outputs = [empty(*each) for each in allocations]
        spare = empty(*workspace) if spills else None
        flag = gpu.flag_on_host() if may_flag else None
        addresses = pack(
            outputs[0].data_ptr(), outputs[1].data_ptr(), outputs[last].data_ptr(),
            spare.data_ptr() if spare is not None else 0, ctypes.addressof(flag) if flag is not None else 0,
            source.data_ptr(), *strides, *of_rhs,
        )  # fmt: skip
        start(addresses + constants)
        for at in conjugated:
            torch._C._set_conj(outputs[at], True)
        if flag is not None:
            gpu.wait()
            if flag.value:
                flag.value = 0
                raise LeftToStockError(FLAGGED)
        return tuple(outputs)

    return call


def load(setup: Setup) -> Route:
    op, count = OPS[setup.spec.op], len(OPS[setup.spec.op].inputs)
    ready: dict[tuple[Any, ...], Callable[..., Any]] = {}

    def specialised(*arguments: Any) -> Callable[..., Any]:
        first = arguments[0]
        key = first.shape, first.dtype, first.get_device(), arguments[count - 1].shape, arguments[count:]
        if (call := ready.get(key)) is None:
            if len(ready) >= _MAX_CALLS:
                ready.clear()
            problem, batch = layouts.problem_and_batch(op, arguments)
            call = ready[key] = prepared(
                launch_for(setup.spec.name, problem, CurrentGpu().card()), problem, batch
            )
        return call

    def call(*arguments: Any) -> Any:
        return specialised(*arguments)(*arguments[:count])

    return Route(call, specialised=specialised)
