"""The reduced SVD in other array libraries, for `autotune bench`. This never loads torch."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from autotune.core.problem import Problem
from autotune.ops.peer_inputs import is_near, with_varied_spectra


def function_in(linalg: Any) -> Callable[[Any], Any]:
    return lambda matrices: linalg.svd(matrices, full_matrices=False)


def make_input(problem: Problem) -> Any:
    return with_varied_spectra(problem)


def is_right(matrix: Any, left: Any, values: Any, right: Any) -> bool:
    return is_near(left * values @ right, matrix)
