"""LAPACK routes, so that the live path runs without a GPU."""

import torch
from torch import Tensor

from autotune.routes import Result, Route, Setup


def _identity_like(matrices: Tensor) -> Tensor:
    return torch.eye(matrices.shape[-1], dtype=matrices.dtype).expand_as(matrices)


def stock(setup: Setup) -> Route:
    return Route(torch.linalg.inv_ex)


def lu_solve(setup: Setup) -> Route:
    def call(matrices: Tensor) -> Result:
        lu, pivots, info = torch.linalg.lu_factor_ex(matrices)
        return torch.linalg.lu_solve(lu, pivots, _identity_like(matrices)), info

    return Route(call)


def solve(setup: Setup) -> Route:
    return Route(lambda matrices: torch.linalg.solve_ex(matrices, _identity_like(matrices)))


def triangular(setup: Setup) -> Route:
    def call(matrices: Tensor) -> Result:
        lu, pivots, info = torch.linalg.lu_factor_ex(matrices)
        permutation = torch.lu_unpack(lu, pivots, unpack_data=False)[0]
        half_solved = torch.linalg.solve_triangular(lu, permutation.mT, upper=False, unitriangular=True)
        return torch.linalg.solve_triangular(lu, half_solved, upper=True).mT.contiguous().mT, info

    return Route(call)
