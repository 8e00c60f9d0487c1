"""Each op as PyTorch runs it, under each preference."""

from __future__ import annotations

import torch

from autotune.core.names import CUDA
from autotune.errors import NoMagmaError
from autotune.ops.checking import reference
from autotune.ops.common_routes import MAGMA_BATCHED
from autotune.ops.registry import routes_of
from autotune.ops.running import routes
from autotune.ops.running.routes import Route, Setup


def stock(setup: Setup) -> Route:
    return Route(reference(setup.spec.op).stock)


def prefer_cusolver(setup: Setup) -> Route:
    return Route(reference(setup.spec.op).stock, "cusolver")


def prefer_magma(setup: Setup) -> Route:
    if setup.magma_path:
        stand_in = routes_of(setup.spec.op, CUDA).get(MAGMA_BATCHED)
        if stand_in is None:
            raise RuntimeError(f"no route calls your MAGMA for {setup.spec.op}")
        return routes.load(stand_in, setup.magma_path)
    if not torch.cuda.has_magma:
        raise NoMagmaError("this PyTorch was built without MAGMA")
    return Route(reference(setup.spec.op).stock, "magma")
