"""The Hermitian eigendecomposition in other array libraries, for `autotune bench`. This never loads torch."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from autotune.core.problem import Problem
from autotune.ops.peer_inputs import is_near, with_varied_spectra


def function_in(linalg: Any) -> Callable[[Any], Any]:
    return lambda matrices: linalg.eigh(matrices)


def make_input(problem: Problem) -> Any:
    return (product := with_varied_spectra(problem)) + product.swapaxes(1, 2)


def is_right(matrix: Any, values: Any, vectors: Any) -> bool:
    return is_near(vectors * values @ vectors.T, matrix)
