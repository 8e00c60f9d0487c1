"""The solve and the inverse, each from a library's routine that solves in place."""

from __future__ import annotations

from collections.abc import Callable

from torch import Tensor

from autotune.gpu import buffers

SolveInPlace = Callable[[Tensor, Tensor, bool], object]  # takes the factor, the solution and `upper`
# `buffers.copied`, as in PyTorch's own helpers for cuSOLVER and MAGMA, or `buffers.borrowed`.
TakeFactor = Callable[[Tensor], Tensor]


def for_right_hand_sides(solve: SolveInPlace, take: TakeFactor) -> Callable[..., Tensor]:
    def call(rhs: Tensor, factor: Tensor, upper: bool) -> Tensor:
        factor, rhs = buffers.broadcast(factor, rhs)
        solution = buffers.copied(rhs)
        solve(take(factor), solution, upper)
        return solution

    return call


def for_the_identity(solve: SolveInPlace, take: TakeFactor) -> Callable[..., Tensor]:
    def call(factor: Tensor, upper: bool) -> Tensor:
        solution = buffers.identity_like(factor)
        solve(take(factor), solution, upper)
        return solution

    return call
