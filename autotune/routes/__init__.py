"""One file a library. A route takes and returns what `torch.linalg.inv_ex` does."""

from __future__ import annotations

import importlib
from collections.abc import Callable
from dataclasses import dataclass

from torch import Tensor

from autotune.catalog import RouteSpec

Result = tuple[Tensor, Tensor]


@dataclass(frozen=True)
class Setup:
    magma_path: str | None = None


@dataclass(frozen=True)
class Route:
    call: Callable[[Tensor], Result]
    preference: str = "default"  # what `preferred_linalg_library` must be during a call


def load(spec: RouteSpec, setup: Setup) -> Route:
    """Build a route for the current device. Raises where its library is missing."""
    module, function = spec.factory.split(":")
    route: Route = getattr(importlib.import_module(f"{__name__}.{module}"), function)(setup)
    return route
