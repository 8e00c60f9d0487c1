"""The solve and the inverse as triangular solves."""

from __future__ import annotations

import ctypes

import torch
from nvmath.bindings import cublas
from torch import Tensor

from autotune.gpu import buffers, handles
from autotune.gpu.buffers import ADJOINT, AS_IS
from autotune.ops.cholesky.routes import solving
from autotune.ops.running.routes import Route, Setup
from autotune.ops.running.triangular import ONE_AND_ZERO, solve_in_place

_GEMM = buffers.routines(cublas, "gemm_strided_batched")


def _potrs(factor: Tensor, solution: Tensor, upper: bool) -> None:
    solve_in_place(
        factor, solution, *((upper, way, False) for way in ((ADJOINT, AS_IS) if upper else (AS_IS, ADJOINT)))
    )


def solve(setup: Setup) -> Route:
    return Route(solving.for_right_hand_sides(_potrs, buffers.borrowed))


def inverse(setup: Setup) -> Route:
    return Route(solving.for_the_identity(_potrs, buffers.borrowed))


def product(setup: Setup) -> Route:
    """With K = UᴴU, it solves UW = I and forms WWᴴ. Solving with Uᴴ instead would lose accuracy."""

    def call(factor: Tensor, upper: bool) -> Tensor:
        half = buffers.identity_like(factor)
        solve_in_place(buffers.borrowed(factor), half, (upper, AS_IS if upper else ADJOINT, False))
        inverse, n = torch.empty_like(half), half.shape[-1]
        one, operand = ctypes.addressof(ONE_AND_ZERO[half.dtype]), (half.data_ptr(), n, n * n)
        _GEMM[half.dtype](
            handles.exact_blas(), AS_IS, ADJOINT, n, n, n, one, *operand, *operand,
            one + half.element_size(), inverse.data_ptr(), n, n * n, buffers.count(half),
        )  # fmt: skip
        return inverse

    return Route(call)
