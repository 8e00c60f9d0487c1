"""A LAPACK route, so that a sweep has something to compare without a GPU."""

from __future__ import annotations

from torch import Tensor

from autotune.ops.running.routes import Route, Setup
from autotune.ops.triangular import reference
from autotune.ops.triangular.routes.forms import in_every_form


def _solve(factor: Tensor, rhs: Tensor, upper: bool, unitriangular: bool) -> Tensor:
    return reference.stock(factor.flip(-2, -1), rhs.flip(-2), not upper, True, unitriangular).flip(-2)


def reflected(setup: Setup) -> Route:
    """With its rows and columns in reverse order, an upper triangle is a lower one."""
    return in_every_form(_solve)
