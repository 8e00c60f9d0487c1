"""A plan's matrix products, in cuBLAS and never in TF32."""

from __future__ import annotations

import ctypes
from collections.abc import Callable

import torch
from nvmath.bindings import cublas

from autotune.gpu import buffers, handles
from autotune.kernels.call import View
from autotune.kernels.plan import Product

_GEMM = buffers.routines(cublas, "gemm_strided_batched")


def _operation_and_strides(view: View) -> tuple[int, tuple[int, int]]:
    if view.is_conjugated:
        return buffers.ADJOINT, (view.row, view.matrix)
    return buffers.AS_IS, (view.vector, view.matrix)


def multiplier(product: Product) -> Callable[[int, int, int, int], None]:
    """It runs on whichever stream is then current."""
    dtype, views = getattr(torch, product.dtype), (product.left, product.right, product.target)
    (on_left, in_left), (on_right, in_right), (_, in_target) = map(_operation_and_strides, views)
    number = (ctypes.c_float if torch.finfo(dtype).bits == 32 else ctypes.c_double) * 2  # real or complex
    gemm, alpha, beta = _GEMM[dtype], number(product.alpha), number(product.beta)

    def multiply(batch: int, left: int, right: int, target: int) -> None:
        gemm(
            handles.exact_blas(), on_left, on_right, *product.sizes, ctypes.addressof(alpha), left, *in_left,
            right, *in_right, ctypes.addressof(beta), target, *in_target, batch,
        )  # fmt: skip

    return multiply
