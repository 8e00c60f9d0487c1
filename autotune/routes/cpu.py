"""LAPACK routes, so that the live path runs without a GPU."""

from collections.abc import Callable
from itertools import product
from typing import Any

import torch
from torch import Tensor

from autotune.gpu import buffers
from autotune.routes import Result, Route, Setup
from autotune.routes.pytorch import FUNCTIONS, stocks_lu


def _identity_like(matrices: Tensor) -> Tensor:
    return torch.eye(matrices.shape[-1], dtype=matrices.dtype).expand_as(matrices)


def _with_stocks_info(invert: Callable[[Tensor], Result]) -> Route:
    """Where stock factors the transpose, a flawed matrix has another info, so stock is asked for it."""

    def call(matrices: Tensor) -> Result:
        inverse, info = invert(matrices)
        of_transpose = stocks_lu("inv", matrices.shape, matrices.dtype).of_transpose
        if of_transpose and (info.any() or not matrices.sum().isfinite()):
            inverse, info = torch.linalg.inv_ex(matrices)
        return inverse, info

    return Route(call)


def lu_solve(setup: Setup) -> Route:
    def call(matrices: Tensor) -> Result:
        lu, pivots, info = torch.linalg.lu_factor_ex(matrices)
        return torch.linalg.lu_solve(lu, pivots, _identity_like(matrices)), info

    return _with_stocks_info(call)


def solve(setup: Setup) -> Route:
    return Route(lambda matrices: torch.linalg.solve_ex(matrices, _identity_like(matrices)))


def _lu_solve(lu: Tensor, pivots: Tensor, rhs: Tensor) -> Tensor:
    lu, pivots, rhs = buffers.for_lu_solve(lu, pivots, rhs)
    order = torch.lu_unpack(lu, pivots, unpack_data=False)[0].real.argmax(-2).unsqueeze(-1)
    permuted = rhs.gather(-2, order.expand(rhs.shape))
    half_solved = torch.linalg.solve_triangular(lu, permuted, upper=False, unitriangular=True)
    return buffers.borrowed(torch.linalg.solve_triangular(lu, half_solved, upper=True))


def triangular(setup: Setup) -> Route:
    def call(matrices: Tensor) -> Result:
        lu, pivots, info = torch.linalg.lu_factor_ex(matrices)
        return _lu_solve(lu, pivots, _identity_like(matrices)), info

    return _with_stocks_info(call)


def lu_solve_triangular(setup: Setup) -> Route:
    return Route(_lu_solve)


def cholesky_solve_triangular(setup: Setup) -> Route:
    def solve(factor: Tensor, solution: Tensor, upper: bool) -> None:
        lower = factor.mH if upper else factor
        half_solved = torch.linalg.solve_triangular(lower, solution, upper=False)
        solution.copy_(torch.linalg.solve_triangular(lower.mH, half_solved, upper=True))

    return Route(buffers.cholesky_call(setup.op, solve, buffers.borrowed))


def cholesky_inverse_triangular(setup: Setup) -> Route:
    """As LAPACK does it. Two solves for the identity would leave a far larger XA − I than stock has here."""

    def call(factor: Tensor, upper: bool) -> Tensor:
        half = torch.linalg.solve_triangular(
            factor if upper else factor.mH, _identity_like(factor), upper=True
        )
        return buffers.copied(half @ half.mH)

    return Route(call)


def loop(setup: Setup) -> Route:
    """Stock on one matrix at a time."""
    function = FUNCTIONS[setup.op]

    def joined(parts: Any, batch: torch.Size) -> Tensor:
        if parts[0].dim() == 2:
            return torch.stack([part.mT for part in parts]).reshape(*batch, *parts[0].mT.shape).mT
        return torch.stack(parts).reshape((*batch, *parts[0].shape))

    def call(*arguments: Any) -> Any:
        tensors = [value for value in arguments if isinstance(value, Tensor)]
        own_axes = [2 if tensor.dtype in buffers.LETTERS else 1 for tensor in tensors]  # pivots have one
        pairs = list(zip(tensors, own_axes, strict=True))
        batch = torch.broadcast_shapes(*(tensor.shape[:-axes] for tensor, axes in pairs))
        whole = [tensor.expand(*batch, *tensor.shape[-axes:]) for tensor, axes in pairs]
        answers = [
            function(*(tensor[index] for tensor in whole), *arguments[len(tensors) :])
            for index in product(*map(range, batch))
        ]
        if isinstance(answers[0], Tensor):
            return joined(answers, batch)
        return tuple(joined(parts, batch) for parts in zip(*answers, strict=True))

    return Route(call)
