"""The rule by which pytorch/pytorch#185344 chooses between cuBLAS and cuSOLVER in lu_factor."""

from __future__ import annotations

import math

from autotune.catalog import CUBLAS_BATCHED, CUSOLVER_LOOP
from autotune.problem import Problem

_SINGLE = ("float32", "complex64")


def route_for(problem: Problem) -> str:
    batch = problem.batch
    if batch == 2:
        threshold = 16800 if problem.dtype in _SINGLE else 4400
    elif problem.dtype in _SINGLE:
        threshold = 18600 * batch
    else:
        threshold = (16600 if problem.dtype == "float64" else 5200) * batch * math.isqrt(batch)
    return CUSOLVER_LOOP if batch == 1 or problem.n**2 > threshold else CUBLAS_BATCHED


def decides_on_main(problem: Problem) -> bool:
    """Elsewhere PyTorch's main branch now takes a kernel of its own."""
    return not (problem.n >= 256 and 4 <= problem.batch <= 65535)
