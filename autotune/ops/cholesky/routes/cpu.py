"""LAPACK routes, so that a sweep has something to compare without a GPU."""

from __future__ import annotations

import torch
from torch import Tensor

from autotune.errors import FLAGGED, LeftToStockError
from autotune.gpu import buffers
from autotune.ops.checking.precise import identity_like
from autotune.ops.cholesky.routes import solving
from autotune.ops.running.routes import Route, Setup


def _potrs(factor: Tensor, solution: Tensor, upper: bool) -> None:
    lower = factor.mH if upper else factor
    half_solved = torch.linalg.solve_triangular(lower, solution, upper=False)
    solution.copy_(torch.linalg.solve_triangular(lower.mH, half_solved, upper=True))


def solve(setup: Setup) -> Route:
    return Route(solving.for_right_hand_sides(_potrs, buffers.borrowed))


def inverse(setup: Setup) -> Route:
    """As LAPACK does it. Two solves for the identity would leave a far larger XA − I than stock has here."""

    def call(factor: Tensor, upper: bool) -> Tensor:
        if not factor.diagonal(0, -2, -1).all():  # stock raises for that on the CPU
            raise LeftToStockError(FLAGGED)
        identity = identity_like(factor).expand_as(factor)
        half = torch.linalg.solve_triangular(factor if upper else factor.mH, identity, upper=True)
        return buffers.copied(half @ half.mH)

    return Route(call)
