"""Solves as triangular solves in cuBLAS, as `torch.linalg.solve_triangular` runs them, but never in TF32."""

from __future__ import annotations

import ctypes

import torch
from nvmath.bindings import cublas
from torch import Tensor

from autotune.gpu import buffers, handles
from autotune.gpu.buffers import ADJOINT, AS_IS, LEFT
from autotune.routes import Route, Setup

_TRSM, _TRSM_BATCHED, _GEMM = (
    buffers.routines(cublas, name) for name in ("trsm", "trsm_batched", "gemm_strided_batched")
)
# One, and from the second number on zero; each real or complex.
_SCALARS = {
    dtype: ((ctypes.c_float if letter in "sc" else ctypes.c_double) * 4)(1)
    for dtype, letter in buffers.LETTERS.items()
}

_Step = tuple[bool, int, bool]  # the upper triangle?, AS_IS or ADJOINT, a unit diagonal?


def _solve(factor: Tensor, solution: Tensor, *steps: _Step) -> None:
    (n, nrhs), batch, dtype = solution.shape[-2:], buffers.count(factor), factor.dtype
    handle, one = handles.exact_blas(), ctypes.addressof(_SCALARS[dtype])
    for upper, operation, unit in steps:
        how = (handle, LEFT, int(upper), operation, int(unit), n, nrhs, one)
        if batch <= 8 and n >= 64:  # PyTorch's own switch, so that a patch gets the same time
            for own_factor, own_solution in buffers.addresses(factor, solution):
                _TRSM[dtype](*how, own_factor, n, own_solution, n)
        else:
            each_factor, each_solution = buffers.pointers(factor, batch), buffers.pointers(solution, batch)
            _TRSM_BATCHED[dtype](*how, each_factor.data_ptr(), n, each_solution.data_ptr(), n, batch)


def _potrs(factor: Tensor, solution: Tensor, upper: bool) -> None:
    _solve(
        factor, solution, *((upper, way, False) for way in ((ADJOINT, AS_IS) if upper else (AS_IS, ADJOINT)))
    )


def cholesky_solve(setup: Setup) -> Route:
    return Route(buffers.cholesky_call(setup.op, _potrs, buffers.borrowed))


cholesky_inverse = cholesky_solve


def product(setup: Setup) -> Route:
    """With K = UᴴU, it solves UW = I and forms WWᴴ. Solving with Uᴴ instead would lose accuracy."""

    def call(factor: Tensor, upper: bool) -> Tensor:
        half = buffers.identity_like(factor)
        _solve(buffers.borrowed(factor), half, (upper, AS_IS if upper else ADJOINT, False))
        inverse, n = torch.empty_like(half), half.shape[-1]
        one, operand = ctypes.addressof(_SCALARS[half.dtype]), (half.data_ptr(), n, n * n)
        _GEMM[half.dtype](
            handles.exact_blas(), AS_IS, ADJOINT, n, n, n, one, *operand, *operand,
            one + half.element_size(), inverse.data_ptr(), n, n * n, buffers.count(half),
        )  # fmt: skip
        return inverse

    return Route(call)


def lu_solve(setup: Setup) -> Route:
    def call(lu: Tensor, pivots: Tensor, rhs: Tensor) -> Tensor:
        # Only lu_unpack turns pivots into a permutation. It takes just a shape and a dtype from the LU.
        in_bytes = lu.new_empty(1, dtype=torch.uint8).expand(lu.shape)
        order = torch.lu_unpack(in_bytes, pivots.contiguous(), unpack_data=False)[0].argmax(-2, keepdim=True)
        lu, rhs = buffers.broadcast(lu, rhs)
        columns = rhs.mT
        solution = buffers.borrowed(columns.gather(-1, order.expand(columns.shape)).mT)
        _solve(buffers.borrowed(lu), solution, (False, AS_IS, True), (True, AS_IS, False))
        return solution

    return Route(call)
