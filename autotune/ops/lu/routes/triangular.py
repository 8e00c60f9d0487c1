"""The LU solve as a permutation and two triangular solves."""

from __future__ import annotations

import torch
from torch import Tensor

from autotune.gpu import buffers
from autotune.gpu.buffers import AS_IS
from autotune.ops.running.routes import Route, Setup
from autotune.ops.running.triangular import solve_in_place


def lu_solve(setup: Setup) -> Route:
    def call(lu: Tensor, pivots: Tensor, rhs: Tensor) -> Tensor:
        # Only lu_unpack turns pivots into a permutation. It takes just a shape and a dtype from the LU.
        in_bytes = lu.new_empty(1, dtype=torch.uint8).expand(lu.shape)
        order = torch.lu_unpack(in_bytes, pivots.contiguous(), unpack_data=False)[0].argmax(-2, keepdim=True)
        lu, rhs = buffers.broadcast(lu, rhs)
        columns = rhs.mT
        solution = buffers.borrowed(columns.gather(-1, order.expand(columns.shape)).mT)
        solve_in_place(buffers.borrowed(lu), solution, (False, AS_IS, True), (True, AS_IS, False))
        return solution

    return Route(call)
