"""How `autotune bench` calls an op in other array libraries, on inputs like PyTorch's. It never loads torch.

A family's `peers` module has a `PeerCall` for each of its ops.
"""

from __future__ import annotations

import pkgutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from autotune.core.axes import NRHS, M
from autotune.core.problem import Problem

_MAX_DRAWN = 2**21  # elements; a larger batch repeats them


@dataclass(frozen=True)
class PeerCall:
    functions: Mapping[str, str]  # "module:name", by library. One that takes no batch is left out
    make_inputs: Callable[[Problem], tuple[Any, ...]]
    is_right: Callable[..., bool]  # for one member of the batch: its inputs, and then its results
    call: Callable[..., Any] = lambda function, *inputs: function(*inputs)

    def function_in(self, library: str) -> Callable[..., Any] | None:
        return pkgutil.resolve_name(self.functions[library]) if library in self.functions else None


def like_numpy(name: str) -> dict[str, str]:
    """A function of `numpy.linalg` that takes a batch, and its namesakes."""
    return {"numpy": f"numpy.linalg:{name}", "cupy": f"cupy.linalg:{name}", "jax": f"jax.numpy.linalg:{name}"}


class Draw:
    """As `checking.inputs.Draw`, but for only as many matrices as are quick to make on the host."""

    def __init__(self, problem: Problem) -> None:
        self._problem, self.generator = problem, np.random.default_rng(problem.n)
        self.rows = M.code(problem) or problem.n
        largest = self.rows * max(problem.n, NRHS.code(problem))
        self.count = min(problem.batch, max(1, _MAX_DRAWN // largest))

    def uniform(self, rows: int, columns: int, bound: float = 1.0) -> Any:
        return self.generator.uniform(-bound, bound, (self.count, rows, columns))

    def with_heavy_diagonal(self) -> Any:
        """The singular values lie between 1 and 5."""
        m, n = self.rows, self._problem.n
        return self.uniform(m, n, max(m, n) ** -0.5) + 3 * np.eye(m, n)

    def with_varied_spectra(self) -> Any:
        m, n = self.rows, self._problem.n
        size = min(m, n)
        decades = 4 * self.generator.random((self.count, 1, 1)) * np.linspace(0, 1, size)
        return self.uniform(m, size) * 10**-decades @ self.uniform(size, n, size**-0.5)

    def right_hand_sides(self) -> Any:
        return self.uniform(self.rows, NRHS.code(self._problem) or 1)


def drawn_by(*makers: Callable[[Draw], Any]) -> Callable[[Problem], tuple[Any, ...]]:
    """An input from each maker, in the problem's dtype and repeated to fill its batch."""

    def make_inputs(problem: Problem) -> tuple[Any, ...]:
        draw = Draw(problem)
        drawn = (make(draw) for make in makers)
        typed = (each.astype(problem.dtype) if each.dtype.kind == "f" else each for each in drawn)
        return tuple(np.resize(each, (problem.batch, *each.shape[1:])) for each in typed)

    return make_inputs


def is_near(product: Any, matrix: Any) -> bool:
    return bool(np.linalg.norm(product - matrix) <= 1e-2 * np.linalg.norm(matrix))
