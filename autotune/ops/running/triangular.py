"""Triangular solves in cuBLAS, as `torch.linalg.solve_triangular` runs them, but never in TF32."""

from __future__ import annotations

import ctypes

from nvmath.bindings import cublas
from torch import Tensor

from autotune.gpu import buffers, handles
from autotune.gpu.buffers import LEFT

_TRSM, _TRSM_BATCHED = (buffers.routines(cublas, name) for name in ("trsm", "trsm_batched"))
# One, and from the second number on zero; each real or complex.
ONE_AND_ZERO = {
    dtype: ((ctypes.c_float if letter in "sc" else ctypes.c_double) * 4)(1)
    for dtype, letter in buffers.LETTERS.items()
}


_Step = tuple[bool, int, bool]  # the upper triangle?, AS_IS or ADJOINT, a unit diagonal?


def solve_in_place(factor: Tensor, solution: Tensor, *steps: _Step) -> None:
    (n, nrhs), batch, dtype = solution.shape[-2:], buffers.count(factor), factor.dtype
    handle, one = handles.exact_blas(), ctypes.addressof(ONE_AND_ZERO[dtype])
    for upper, operation, unit in steps:
        how = (handle, LEFT, int(upper), operation, int(unit), n, nrhs, one)
        if batch <= 8 and n >= 64:  # PyTorch's own switch, so that a patch gets the same time
            for own_factor, own_solution in buffers.addresses(factor, solution):
                _TRSM[dtype](*how, own_factor, n, own_solution, n)
        else:
            each_factor, each_solution = buffers.pointers(factor, batch), buffers.pointers(solution, batch)
            _TRSM_BATCHED[dtype](*how, each_factor.data_ptr(), n, each_solution.data_ptr(), n, batch)
