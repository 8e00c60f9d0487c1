"""Each op as PyTorch runs it, under each preference."""

import functools
from collections.abc import Callable
from typing import Any

import torch

from autotune import routes
from autotune.core.problem import Problem
from autotune.errors import NoMagmaError
from autotune.gpu import tensors
from autotune.ops import catalog
from autotune.ops.stock import Lu, installed
from autotune.routes import Route, Setup

FUNCTIONS: dict[str, Callable[..., Any]] = {
    "inv": torch.linalg.inv_ex,
    "lu_factor": torch.linalg.lu_factor_ex,
    "lu_solve": torch.linalg.lu_solve,
    "cholesky": lambda matrices, upper: torch.linalg.cholesky_ex(matrices, upper=upper),
    "cholesky_solve": torch.cholesky_solve,
    "cholesky_inverse": torch.cholesky_inverse,
}


@functools.lru_cache(maxsize=1024)
def stocks_lu(op: str, shape: torch.Size, dtype: torch.dtype) -> Lu:
    """How this PyTorch would factor such matrices."""
    return installed().lu(Problem(op, tensors.name_of(dtype), shape[-1], shape[:-2].numel()))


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
        raise NoMagmaError("this PyTorch was built without MAGMA")
    return Route(FUNCTIONS[setup.op], "magma")
