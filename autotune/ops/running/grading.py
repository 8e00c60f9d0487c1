"""Where a library's method may lose small eigenvalues or singular values that stock's Jacobi method keeps."""

from __future__ import annotations

import torch
from torch import Tensor

# Scales that differ by less than this cost no more digits than the bound on small values allows.
_WIDEST_SPREAD = 10
# A value above the largest over this many times n is within that bound by its absolute error alone.
_SMALL_FOR_EACH_ROW = 25


def _is_spread(scales: Tensor, count: int) -> Tensor:
    """Among the `count` largest, since a tall matrix can do without its other rows. Zeros have no scale."""
    largest = scales.topk(count).values
    return largest.where(largest > 0, torch.inf).amin(1).mul_(_WIDEST_SPREAD) < largest[:, 0]


def is_any_subnormal(scales: Tensor) -> bool:
    """Whether some matrix is not zero, and has no larger entries than subnormal ones."""
    largest = scales.amax(1)
    return bool(((largest > 0) & (largest < torch.finfo(scales.dtype).tiny)).any())


def has_small_value(values: Tensor, small: float | None = None) -> Tensor:
    """For each matrix, beside its largest. By default, `small` is for a method in the input's own precision.

    It waits, and goes on with the CPU, where so many small steps cost less.
    """
    sizes = values.cpu().abs()
    return sizes.amin(1) < sizes.amax(1).mul_(small or 1 / (_SMALL_FOR_EACH_ROW * values.shape[1]))


def may_lose_small_values(values: Tensor, *scales: Tensor, small: float | None = None) -> bool:
    """Whether some matrix has a small value, and rows or columns whose largest entries are widely apart."""
    has_small = has_small_value(values, small)
    return bool(has_small.any()) and any(
        (_is_spread(each.cpu(), values.shape[1]) & has_small).any() for each in scales
    )
