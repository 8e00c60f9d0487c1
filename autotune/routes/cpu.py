"""LAPACK routes, so that the live path runs without a GPU."""

from typing import Any

import torch
from torch import Tensor

from autotune.routes import Result, Route, Setup, buffers
from autotune.routes.pytorch import FUNCTIONS


def _identity_like(matrices: Tensor) -> Tensor:
    return torch.eye(matrices.shape[-1], dtype=matrices.dtype).expand_as(matrices)


def lu_solve(setup: Setup) -> Route:
    def call(matrices: Tensor) -> Result:
        lu, pivots, info = torch.linalg.lu_factor_ex(matrices)
        return torch.linalg.lu_solve(lu, pivots, _identity_like(matrices)), info

    return Route(call)


def solve(setup: Setup) -> Route:
    return Route(lambda matrices: torch.linalg.solve_ex(matrices, _identity_like(matrices)))


def _lu_solve(lu: Tensor, pivots: Tensor, sides: Tensor) -> Tensor:
    permutation = torch.lu_unpack(lu, pivots, unpack_data=False)[0]
    half_solved = torch.linalg.solve_triangular(lu, permutation.mT @ sides, upper=False, unitriangular=True)
    return buffers.borrowed(torch.linalg.solve_triangular(lu, half_solved, upper=True))


def triangular(setup: Setup) -> Route:
    def call(matrices: Tensor) -> Result:
        lu, pivots, info = torch.linalg.lu_factor_ex(matrices)
        return _lu_solve(lu, pivots, _identity_like(matrices)), info

    return Route(call)


def lu_solve_triangular(setup: Setup) -> Route:
    return Route(_lu_solve)


def cholesky_solve_triangular(setup: Setup) -> Route:
    def solve(factor: Tensor, solution: Tensor, upper: bool) -> None:
        lower = factor.mH if upper else factor
        half_solved = torch.linalg.solve_triangular(lower, solution, upper=False)
        solution.copy_(torch.linalg.solve_triangular(lower.mH, half_solved, upper=True))

    return Route(buffers.cholesky_call(setup.op, solve, buffers.borrowed))


cholesky_inverse_triangular = cholesky_solve_triangular


def loop(setup: Setup) -> Route:
    """Stock on one matrix of a flat batch at a time."""

    def joined(parts: Any) -> Tensor:
        return torch.stack([part.mT for part in parts]).mT if parts[0].dim() == 2 else torch.stack(parts)

    def call(*arguments: Any) -> Any:
        answers = [
            FUNCTIONS[setup.op](
                *(value[index] if isinstance(value, Tensor) else value for value in arguments)
            )
            for index in range(len(arguments[0]))
        ]
        return (
            joined(answers)
            if isinstance(answers[0], Tensor)
            else tuple(map(joined, zip(*answers, strict=True)))
        )

    return Route(call)
