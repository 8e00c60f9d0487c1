"""Making a Cholesky factor without factoring, and multiplying by the matrix that it stands for."""

from __future__ import annotations

from torch import Tensor

from autotune.core.axes import UPPER
from autotune.core.problem import Problem
from autotune.ops.checking.inputs import Draw


def drawn_factor(draw: Draw, problem: Problem) -> Tensor:
    """Column-major, as `torch.linalg.cholesky` leaves it."""
    factor = draw.noise().tril_() if problem.get(UPPER) else draw.noise().triu_()
    factor.diagonal(0, 1, 2).copy_(draw.for_each_row() + 2)
    return factor.mT


def times_factored(factor: Tensor, upper: bool, columns: Tensor) -> Tensor:
    """The matrix that has this Cholesky factor, times `columns`."""
    lower = factor.mH if upper else factor
    return lower @ (lower.mH @ columns)
