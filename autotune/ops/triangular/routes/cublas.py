"""cuBLAS, on a part of the right-hand sides at a time. With very many at once it is wrong."""

from __future__ import annotations

import torch
from torch import Tensor

from autotune.gpu import buffers
from autotune.gpu.buffers import AS_IS
from autotune.ops.running.routes import Route, Setup
from autotune.ops.running.triangular import solve_in_place
from autotune.ops.triangular.routes.forms import in_every_form

_AT_ONCE = 2**16


def _solve(factor: Tensor, rhs: Tensor, upper: bool, unitriangular: bool) -> Tensor:
    factor, rhs = buffers.broadcast(factor, rhs)
    factor, parts = buffers.borrowed(factor), [buffers.copied(part) for part in rhs.split(_AT_ONCE, -1)]
    for part in parts:
        solve_in_place(factor, part, (upper, AS_IS, unitriangular))
    return torch.cat([part.mT for part in parts], -2).mT


def in_parts(setup: Setup) -> Route:
    return in_every_form(_solve)
