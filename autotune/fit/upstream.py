"""The rule by which pytorch/pytorch#185344 chooses between cuBLAS and cuSOLVER in lu_factor."""

from __future__ import annotations

from autotune.core.problem import Problem
from autotune.ops import stock
from autotune.ops.catalog import CUBLAS_BATCHED, CUSOLVER, CUSOLVER_LOOP


def route_for(problem: Problem) -> str:
    return CUSOLVER_LOOP if stock.library_by_thresholds(problem) == CUSOLVER else CUBLAS_BATCHED


def decides_on_main(problem: Problem) -> bool:
    """Elsewhere PyTorch's main branch now takes a kernel of its own."""
    return not stock.suits_own_lu(problem)
