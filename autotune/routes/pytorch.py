"""Each op as PyTorch runs it, under each preference."""

from collections.abc import Callable
from typing import Any

import torch

from autotune import catalog, routes
from autotune.routes import Route, Setup

FUNCTIONS: dict[str, Callable[..., Any]] = {
    "inv": torch.linalg.inv_ex,
    "lu_factor": torch.linalg.lu_factor_ex,
    "lu_solve": torch.linalg.lu_solve,
    "cholesky": lambda matrices, upper: torch.linalg.cholesky_ex(matrices, upper=upper),
    "cholesky_solve": torch.cholesky_solve,
    "cholesky_inverse": torch.cholesky_inverse,
}


def stock(setup: Setup) -> Route:
    return Route(FUNCTIONS[setup.op])


def prefer_cusolver(setup: Setup) -> Route:
    return Route(FUNCTIONS[setup.op], "cusolver")


def prefer_magma(setup: Setup) -> Route:
    if setup.magma_path:
        stand_in = catalog.find(setup.op, "magma_batched")
        if stand_in is None:
            raise RuntimeError(f"no route calls your MAGMA for {setup.op}")
        return routes.load(stand_in, setup)
    if not torch.cuda.has_magma:
        raise RuntimeError("this PyTorch was built without MAGMA")
    return Route(FUNCTIONS[setup.op], "magma")
