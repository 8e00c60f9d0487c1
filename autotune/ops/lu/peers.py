"""The inverse in other array libraries, for `autotune bench`. This never loads torch."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from autotune.core.problem import Problem
from autotune.ops.peer_inputs import MAX_DRAWN


def function_in(linalg: Any) -> Callable[[Any], Any]:
    return lambda matrices: (linalg.inv(matrices),)


def make_input(problem: Problem) -> Any:
    """Like those that PyTorch gets: a heavy diagonal, with the rows shuffled."""
    n, generator = problem.n, np.random.default_rng(problem.n)
    count = min(problem.batch, max(1, MAX_DRAWN // n**2))
    drawn = (generator.uniform(-1, 1, (count, n, n)) * n**-0.5 + 3 * np.eye(n)).astype(problem.dtype)
    shuffled = np.take_along_axis(drawn, generator.random((count, n, 1)).argsort(axis=1), axis=1)
    return np.resize(shuffled, (problem.batch, n, n))


def is_right(matrix: Any, inverse: Any) -> bool:
    return np.allclose(matrix @ inverse[:, 0], np.eye(len(matrix), 1)[:, 0], atol=1e-2)
