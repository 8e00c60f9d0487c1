"""Inputs for other array libraries, like those that PyTorch gets in a bench. This never loads torch.

An op's `peers` module has three functions:

    function_in(linalg)          the op in a module like NumPy's, as a function that returns a tuple
    make_input(problem)          a batch of matrices
    is_right(matrix, *results)   for one of them
"""

from __future__ import annotations

from typing import Any

import numpy as np

from autotune.core.axes import M
from autotune.core.problem import Problem

MAX_DRAWN = 2**21  # elements; a larger batch repeats them


def with_varied_spectra(problem: Problem) -> Any:
    """As `checking.inputs.Draw` makes them."""
    m, n, generator = M.code(problem) or problem.n, problem.n, np.random.default_rng(problem.n)
    size, count = min(m, n), min(problem.batch, max(1, MAX_DRAWN // (m * n)))
    decades = 4 * generator.random((count, 1, 1)) * np.linspace(0, 1, size)
    left, right = generator.uniform(-1, 1, (count, m, size)), generator.uniform(-1, 1, (count, size, n))
    return np.resize((left * 10**-decades @ right * size**-0.5).astype(problem.dtype), (problem.batch, m, n))


def is_near(product: Any, matrix: Any) -> bool:
    return bool(np.linalg.norm(product - matrix) <= 1e-2 * np.linalg.norm(matrix))
