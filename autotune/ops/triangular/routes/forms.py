"""A route for every form of the triangular solve, from a function that solves from the left."""

from __future__ import annotations

from collections.abc import Callable

from torch import Tensor

from autotune.ops.running import layouts
from autotune.ops.running.routes import Route
from autotune.ops.triangular import SOLVE_TRIANGULAR


def in_every_form(solve: Callable[[Tensor, Tensor, bool, bool], Tensor]) -> Route:
    """`solve` takes the factor, the right-hand sides, `upper` and `unitriangular`."""

    def call(
        factor: Tensor, rhs: Tensor, upper: bool, left: bool = True, unitriangular: bool = False
    ) -> Tensor:
        (layout,) = layouts.of_call(SOLVE_TRIANGULAR, (factor, rhs, upper, left, unitriangular))
        if left:
            return layout.holding(solve(factor, rhs, upper, unitriangular))
        return layout.holding(solve(factor.mT, rhs.mT, not upper, unitriangular).mT)

    return Route(call)
