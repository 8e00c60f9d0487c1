"""MAGMA's batched Cholesky solve, called directly."""

from __future__ import annotations

from functools import partial

from torch import Tensor

from autotune.gpu import buffers
from autotune.ops.cholesky.routes import solving
from autotune.ops.running.magma import Caller, in_parts
from autotune.ops.running.routes import Route, Setup


def _potrs(caller: Caller, factor: Tensor, solution: Tensor, upper: bool) -> None:
    letter, (n, nrhs) = buffers.LETTERS[factor.dtype], solution.shape[-2:]
    with caller.ready(factor, solution) as (queue, arrays):
        for count, (own_factor, own_solution) in in_parts(arrays):
            caller.library.potrs(letter, upper, n, nrhs, own_factor, own_solution, count, queue)


def solve(setup: Setup) -> Route:
    return Route(
        solving.for_right_hand_sides(partial(_potrs, Caller(setup, "potrs", kept=False)), buffers.copied)
    )


def solve_on_kept_queue(setup: Setup) -> Route:
    return Route(
        solving.for_right_hand_sides(partial(_potrs, Caller(setup, "potrs", kept=True)), buffers.borrowed)
    )


def inverse(setup: Setup) -> Route:
    return Route(
        solving.for_the_identity(partial(_potrs, Caller(setup, "potrs", kept=False)), buffers.copied)
    )


def inverse_on_kept_queue(setup: Setup) -> Route:
    return Route(
        solving.for_the_identity(partial(_potrs, Caller(setup, "potrs", kept=True)), buffers.borrowed)
    )
