"""Well-conditioned matrices, all different, made without factoring any."""

from __future__ import annotations

import torch
from torch import Tensor

from autotune.core.problem import Problem


class Draw:
    def __init__(self, problem: Problem, device: torch.device, seed: int) -> None:
        self._problem, self._device = problem, device
        self._generator = torch.Generator(device).manual_seed(seed)

    def _uniform(self, columns: int, bound: float) -> Tensor:
        p = self._problem
        values = torch.empty(p.batch, p.n, columns, dtype=getattr(torch, p.dtype), device=self._device)
        return values.uniform_(-bound, bound, generator=self._generator)

    def noise(self) -> Tensor:
        """With a norm under 2."""
        return self._uniform(self._problem.n, self._problem.n**-0.5)

    def right_hand_sides(self) -> Tensor:
        return self._uniform(self._problem.nrhs or 1, 1.0)

    def for_each_row(self) -> Tensor:
        """A number from 0 to 1."""
        return torch.rand(
            self._problem.batch, self._problem.n, device=self._device, generator=self._generator
        )

    def needing_pivots(self) -> Tensor:
        """A heavy diagonal with its rows shuffled, since swapping distant rows costs some routes more."""
        matrices, keys = self.noise(), self.for_each_row()
        if self._problem.n > 1:
            # The first row never stays first, and there is a zero where the first pivot would be.
            keys[:, 0] = torch.maximum(keys[:, 0], keys[:, 1]) + 1e-3
            matrices[:, 0, 0] = 0
        heavy = keys.argsort().unsqueeze(1)
        return matrices.scatter_(1, heavy, matrices.gather(1, heavy) + 3)

    def cholesky_factor(self) -> Tensor:
        """Column-major, as `torch.linalg.cholesky` leaves it."""
        factor = self.noise().tril_() if self._problem.upper else self.noise().triu_()
        factor.diagonal(0, 1, 2).copy_(self.for_each_row() + 2)
        return factor.mT
