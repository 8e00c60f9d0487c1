"""Residuals in higher precision than the answers that they judge."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

_LEADING_BITS = 20  # the sum of 4096 products of two such numbers is exact in float64

norm = torch.linalg.matrix_norm


def widened(matrices: Tensor) -> Tensor:
    return matrices.to(torch.promote_types(matrices.dtype, torch.float64))


class WidenedProducts(torch.overrides.TorchFunctionMode):
    """In this thread, `@` multiplies in double precision. Turning TF32 off would reach the other threads."""

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, arguments: Any = (), keywords: Any = None
    ) -> Any:
        if function in (Tensor.__matmul__, Tensor.matmul):
            return function(*map(widened, arguments)).to(arguments[0].dtype)
        return function(*arguments, **keywords or {})


def _leading(matrices: Tensor) -> Tensor:
    largest = matrices.abs().amax((-2, -1), keepdim=True).clamp(min=1e-200)
    unit = torch.exp2(largest.log2().ceil() - _LEADING_BITS)
    scaled = matrices / unit
    return unit * (
        torch.complex(scaled.real.round(), scaled.imag.round()) if scaled.is_complex() else scaled.round()
    )


def difference(left: Tensor, right: Tensor, target: Tensor | float) -> Tensor:
    """`left @ right - target`. In float64 the leading parts multiply exactly, which gives 20 bits more."""
    if torch.finfo(left.dtype).bits < 64:
        return widened(left) @ widened(right) - target
    left_part, right_part = _leading(left), _leading(right)
    return (left_part @ right_part - target) + (left_part @ (right - right_part) + (left - left_part) @ right)


def identity_like(matrices: Tensor) -> Tensor:
    return torch.eye(matrices.shape[-1], dtype=matrices.dtype, device=matrices.device)


def of_factors(left: Tensor, right: Tensor, matrices: Tensor) -> Tensor:
    """For each matrix, how far the factors' product is from it, over its own norm, whatever its scale."""
    unit, of_left = unit_of(matrices), unit_of(left)
    left, right, matrices = left / of_left, right / (unit / of_left), matrices / unit
    scaled: Tensor = norm(difference(left, right, matrices)) / norm(widened(matrices))
    return scaled


def of_solution(left: Tensor, right: Tensor, target: Tensor) -> Tensor:
    """For each matrix, how far the product is from the target, over the norms of both factors."""
    of_left, of_right = unit_of(left), unit_of(right)
    left, right, target = left / of_left, right / of_right, target / of_left / of_right
    scaled: Tensor = norm(difference(left, right, target)) / (norm(widened(left)) * norm(widened(right)))
    return scaled


def unit_of(matrices: Tensor) -> Tensor:
    """For each matrix, a power of two near its largest entry. It is NaN where any entry is not finite."""
    largest = matrices.abs().amax((-2, -1), keepdim=True).clamp_(min=torch.finfo(matrices.dtype).tiny)
    return largest / (2 * torch.frexp(largest).mantissa)


def _over_norm(size: Tensor, matrices: Tensor) -> Tensor:
    """Of matrices in their units. Any error at all in a zero matrix is far too large."""
    scaled: Tensor = size / norm(widened(matrices)).clamp(min=1e-100)
    return scaled


def of_decomposition(basis: Tensor, rest: Tensor, matrices: Tensor) -> Tensor:
    """As `of_factors`, for orthonormal columns and a factor that has the matrices' scale, however extreme."""
    unit = unit_of(matrices)
    return _over_norm(norm(difference(basis, rest / unit, matrices / unit)), matrices / unit)


def of_values(values: Tensor, matrices: Tensor, function: Callable[[Tensor], Tensor]) -> Tensor:
    """How far singular values or eigenvalues are from those that LAPACK finds in double precision."""
    unit = unit_of(matrices)
    exact = function(widened(matrices / unit).cpu()).to(values.device)
    return _over_norm(torch.linalg.vector_norm(values / unit[..., 0] - exact, dim=-1), matrices / unit)


def of_basis(basis: Tensor) -> Tensor:
    """How far the columns are from orthonormal."""
    size: Tensor = norm(difference(basis.mH, basis, identity_like(basis)))
    return size
