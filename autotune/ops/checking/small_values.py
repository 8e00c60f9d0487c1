"""The relative error in each eigenvalue or singular value, which no residual shows for the small ones."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor

from autotune.ops.checking.precise import widened

TIMES_STOCKS, ROUNDINGS_A_ROW = 100, 100  # a value's error may reach the larger of these two bounds
STOCK_IS_RIGHT_WITHIN = 0.01  # the other values are not judged
# Stock's error in one value can be tiny by luck, so its worst on these multiples of the matrix counts.
MULTIPLES = 1.0, 0.9, 0.7, 0.55


def _singular_values(matrix: Tensor) -> np.ndarray:
    """Falling. LAPACK's gejsv keeps the small ones however the rows and the columns are scaled."""
    from scipy.linalg import lapack  # slow to import

    upright = (matrix if len(matrix) >= len(matrix.mT) else matrix.mT).resolve_conj().numpy()
    if is_complex := matrix.is_complex():  # SciPy has only the real routine. This has each value twice
        upright = np.block([[upright.real, -upright.imag], [upright.imag, upright.real]])
    # In LAPACK's letters: JOBA F, which sorts the rows, no vectors, and JOBR, JOBT and JOBP N.
    values, _, _, work, _, _ = lapack.dgejsv(upright, joba=2, jobu=3, jobv=3, jobr=0, jobt=0, jobp=0)
    exact: np.ndarray = values[:: 1 + is_complex] * (work[0] / work[1])
    return exact


def exact_sizes(matrices: Tensor) -> Tensor:
    """The singular values, rising. For a Hermitian matrix those are the eigenvalues without their signs."""
    return torch.from_numpy(np.stack([*map(_singular_values, widened(matrices.cpu()))])).flip(-1)


def relative_errors(values: Tensor, exact: Tensor) -> Tensor:
    return (values.cpu().abs().sort().values / exact - 1).abs().nan_to_num(torch.inf, torch.inf)


def excess(values: Tensor, stocks: Tensor, exact: Tensor) -> float:
    """The worst error over its bound. `stocks` may stack several of stock's answers."""
    own = relative_errors(values, exact)
    theirs = relative_errors(stocks, exact).reshape(-1, *own.shape).amax(0)
    least_bound = ROUNDINGS_A_ROW * values.shape[-1] * torch.finfo(values.dtype).eps
    ratios = own / (TIMES_STOCKS * theirs).clamp(min=least_bound)
    return float(ratios.where(theirs <= STOCK_IS_RIGHT_WITHIN, 0).max())
