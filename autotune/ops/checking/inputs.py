"""Matrices to time, all different, made without factoring any."""

from __future__ import annotations

import torch
from torch import Tensor

from autotune.core.axes import NRHS, M
from autotune.core.problem import Problem


class Draw:
    def __init__(self, problem: Problem, device: torch.device, seed: int) -> None:
        self._problem, self._device = problem, device
        self._generator = torch.Generator(device).manual_seed(seed)

    def uniform(self, rows: int, columns: int, bound: float = 1.0) -> Tensor:
        shape, dtype = (self._problem.batch, rows, columns), getattr(torch, self._problem.dtype)
        values = torch.empty(shape, dtype=dtype, device=self._device)
        return values.uniform_(-bound, bound, generator=self._generator)

    def noise(self) -> Tensor:
        """Square, with a norm under 2."""
        return self.uniform(self._problem.n, self._problem.n, self._problem.n**-0.5)

    def with_varied_spectra(self) -> Tensor:
        """Of m rows. A Jacobi method's time depends on the spectrum, so each matrix has its own.

        Between two random factors, the singular values fall by up to a further 10⁴.
        """
        rows, columns = M.code(self._problem) or self._problem.n, self._problem.n
        size = min(rows, columns)
        decades = 4 * self.for_each_row()[:, :1, None] * torch.linspace(0, 1, size, device=self._device)
        return (self.uniform(rows, size) * 10**-decades) @ self.uniform(size, columns, size**-0.5)

    def right_hand_sides(self) -> Tensor:
        return self.uniform(M.code(self._problem) or self._problem.n, NRHS.code(self._problem) or 1)

    def for_each_row(self) -> Tensor:
        """A number from 0 to 1."""
        shape = self._problem.batch, self._problem.n
        return torch.rand(shape, dtype=torch.float32, device=self._device, generator=self._generator)
