"""Where a library's method may lose small eigenvalues or singular values that stock's Jacobi method keeps."""

from __future__ import annotations

import torch
from torch import Tensor

# Scales that differ by less than this cost no more digits than the bound on small values allows.
_WIDEST_SPREAD = 10
# A value above the largest over this many times n is within that bound by its absolute error alone.
_SMALL_FOR_EACH_ROW = 25


def _is_spread(scales: Tensor) -> Tensor:
    """A row of zeros has no scale."""
    return scales.where(scales > 0, torch.inf).amin(1).mul_(_WIDEST_SPREAD) < scales.amax(1)


def may_lose_small_values(sizes_of_entries: Tensor, values: Tensor) -> Tensor:
    """For each matrix, whether its rows or columns differ widely in scale, and it has a small value."""
    sizes = values.abs()
    has_small = sizes.amin(1).mul_(_SMALL_FOR_EACH_ROW * values.shape[1]) < sizes.amax(1)
    return (_is_spread(sizes_of_entries.amax(1)) | _is_spread(sizes_of_entries.amax(2))) & has_small
