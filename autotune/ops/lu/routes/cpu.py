"""LAPACK routes, so that a sweep has something to compare without a GPU."""

from __future__ import annotations

from collections.abc import Callable

import torch
from torch import Tensor

from autotune.gpu import buffers
from autotune.ops.checking.precise import identity_like
from autotune.ops.lu.routes import operands
from autotune.ops.lu.routes.like_stock import stocks_lu
from autotune.ops.lu.stock import INVERTING
from autotune.ops.running.routes import Result, Route, Setup


def _with_stocks_info(invert: Callable[[Tensor], Result]) -> Route:
    """Where stock factors the transpose, a flawed matrix has another info, so stock is asked for it."""

    def call(matrices: Tensor) -> Result:
        inverse, info = invert(matrices)
        of_transpose = stocks_lu(INVERTING, matrices.shape, matrices.dtype).of_transpose
        if of_transpose and (info.any() or not matrices.sum().isfinite()):
            inverse, info = torch.linalg.inv_ex(matrices)
        return inverse, info

    return Route(call)


def lu_solve(setup: Setup) -> Route:
    def call(matrices: Tensor) -> Result:
        lu, pivots, info = torch.linalg.lu_factor_ex(matrices)
        return torch.linalg.lu_solve(lu, pivots, identity_like(matrices).expand_as(matrices)), info

    return _with_stocks_info(call)


def solve(setup: Setup) -> Route:
    return Route(
        lambda matrices: torch.linalg.solve_ex(matrices, identity_like(matrices).expand_as(matrices))
    )


def _lu_solve(lu: Tensor, pivots: Tensor, rhs: Tensor) -> Tensor:
    lu, pivots, rhs = operands.for_lu_solve(lu, pivots, rhs)
    order = torch.lu_unpack(lu, pivots, unpack_data=False)[0].real.argmax(-2).unsqueeze(-1)
    permuted = rhs.gather(-2, order.expand(rhs.shape))
    half_solved = torch.linalg.solve_triangular(lu, permuted, upper=False, unitriangular=True)
    return buffers.borrowed(torch.linalg.solve_triangular(lu, half_solved, upper=True))


def triangular(setup: Setup) -> Route:
    def call(matrices: Tensor) -> Result:
        lu, pivots, info = torch.linalg.lu_factor_ex(matrices)
        return _lu_solve(lu, pivots, identity_like(matrices).expand_as(matrices)), info

    return _with_stocks_info(call)


def lu_solve_triangular(setup: Setup) -> Route:
    return Route(_lu_solve)
