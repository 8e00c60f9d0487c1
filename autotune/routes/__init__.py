"""One file a library. A route takes and returns what its op does in PyTorch (see autotune.ops)."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from torch import Tensor

from autotune.core.problem import Problem
from autotune.ops.catalog import PLUGGED, RouteSpec

Result = tuple[Tensor, Tensor]  # an inverse or a Cholesky factor, and `info`
Factored = tuple[Tensor, Tensor, Tensor]  # an LU, its pivots and `info`


@dataclass(frozen=True)
class Setup:
    magma_path: str | None = None
    op: str = "inv"


@dataclass(frozen=True)
class Route:
    call: Callable[..., Any]
    preference: str = "default"  # what `preferred_linalg_library` must be during a call
    # Gives a shorter `call` for matrices of the same shape, dtype and device, which calls no op of PyTorch's.
    specialised: Callable[[Tensor], Callable[..., Any]] | None = None
    compile_ahead: Callable[[Sequence[Problem]], None] | None = None


def load(spec: RouteSpec, setup: Setup) -> Route:
    """Build a route for the current device. Raises where its library is missing."""
    if spec.library == PLUGGED:
        from autotune.routes import plugged

        return plugged.load(spec)
    module, function = spec.factory.split(":")
    route: Route = getattr(importlib.import_module(f"{__name__}.{module}"), function)(
        replace(setup, op=spec.op)
    )
    return route
