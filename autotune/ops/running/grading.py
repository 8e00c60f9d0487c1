"""Where a library's method may lose small eigenvalues or singular values that stock's Jacobi method keeps.

Each function waits for the device, and goes on in NumPy, where so many small steps cost least.
"""

from __future__ import annotations

import numpy as np
from torch import Tensor

from autotune.kernels.orthogonal import SLIGHT_FOR_EACH_ROW, WIDEST_SPREAD

# A value above the largest over this many times n is within its bound by the absolute error alone.
_SMALL_FOR_EACH_ROW = 25


def _is_spread(scales: Tensor, count: int) -> np.ndarray:
    """Among the `count` largest, since a tall matrix can do without its other rows. Zeros have no scale."""
    largest = np.partition(scales.numpy(force=True), -count)[:, -count:]
    return np.asarray(np.where(largest > 0, largest, np.inf).min(1) * WIDEST_SPREAD < largest.max(1))


def is_any_subnormal(scales: Tensor) -> bool:
    """Whether some matrix is not zero, and has no larger entries than subnormal ones."""
    largest = scales.numpy(force=True).max(1)
    return bool(((largest > 0) & (largest < np.finfo(largest.dtype).tiny)).any())


def has_small_value(values: Tensor, small: float | None = None) -> np.ndarray:
    """For each matrix, beside its largest. By default, `small` is for a method in the input's precision."""
    sizes, small = abs(values.numpy(force=True)), small or 1 / (_SMALL_FOR_EACH_ROW * values.shape[1])
    with np.errstate(all="ignore"):
        return np.asarray(sizes.min(1) < sizes.max(1) * small)


def may_lose_small_values(values: Tensor, *scales: Tensor, small: float | None = None) -> bool:
    """Whether some matrix has a small value, and rows or columns whose largest entries are widely apart."""
    has_small = has_small_value(values, small)
    with np.errstate(all="ignore"):
        return bool(has_small.any()) and any(
            (_is_spread(each, values.shape[1]) & has_small).any() for each in scales
        )


def is_any_saddle_point(values: Tensor, scales: Tensor, diagonals: Tensor) -> bool:
    """Whether some matrix has a small value, and two rows with next to nothing on the diagonal."""
    own, in_rows = diagonals.numpy(force=True), scales.numpy(force=True)
    with np.errstate(all="ignore"):
        has_such_rows = (own * (SLIGHT_FOR_EACH_ROW * values.shape[1]) < in_rows).sum(1) > 1
    return bool(has_such_rows.any() and (has_such_rows & has_small_value(values)).any())
