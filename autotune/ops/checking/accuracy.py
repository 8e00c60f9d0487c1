"""Whether a route is as accurate as stock on hard matrices (docs/guarantees.md)."""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from autotune.core.axes import M
from autotune.core.problem import Problem
from autotune.ops.checking import as_tuple, families, reference
from autotune.ops.registry import OPS

TIMES_STOCKS, ROUNDINGS_A_ROW = 4, 10  # a residual may reach the larger of these two bounds

Call = Callable[..., Any]


class Trial:
    """One family of matrices, handed to routes in batches of the problem's size.

    `stock` must run on `device`, and `on_cpu` on the CPU.
    """

    def __init__(
        self, problem: Problem, family: str, device: torch.device, stock: Call, on_cpu: Call
    ) -> None:
        self._op, self._batch, self._device = reference(problem.op), problem.batch, device
        self._stock, self._on_cpu = stock, on_cpu
        dtype = getattr(torch, problem.dtype)
        rows, columns = M.code(problem) or problem.n, problem.n
        shorter, longer = sorted((rows, columns))
        matrices = families.matrices(
            family, columns, dtype, is_hermitian=OPS[problem.op].is_hermitian, rows=rows
        )
        self._arguments = as_tuple(self._op.input_from(matrices, problem))
        self._matrices = matrices.to(device)
        self._least_bound = ROUNDINGS_A_ROW * max(shorter, longer**0.5) * torch.finfo(dtype).eps

    def _given(self, device: torch.device, chosen: Tensor) -> list[Any]:
        """Copies, since a faulty route may write to them."""
        return [each[chosen].to(device) if isinstance(each, Tensor) else each for each in self._arguments]

    def _worst(self, call: Call, device: torch.device) -> dict[str, float]:
        # Every batch is whole, so the last may start on the family again.
        chosen = torch.arange(-(-families.COUNT // self._batch) * self._batch) % families.COUNT
        answers = [as_tuple(call(*self._given(device, batch))) for batch in chosen.split(self._batch)]
        answer = [torch.cat(parts).to(self._device) for parts in zip(*answers, strict=True)]
        residuals = self._op.residuals(self._matrices[chosen], *self._given(self._device, chosen), *answer)
        return {name: float(each.nan_to_num(torch.inf, torch.inf).max()) for name, each in residuals.items()}

    @functools.cached_property
    def bounds(self) -> dict[str, float]:
        """Where stock itself overflows or gives up, it excuses nothing."""
        references = [self._worst(self._on_cpu, torch.device("cpu"))]
        with contextlib.suppress(torch.linalg.LinAlgError):  # type: ignore[attr-defined]
            references.append(self._worst(self._stock, self._device))
        allowed = {name: [TIMES_STOCKS * each[name] for each in references] for name in references[0]}
        return {name: max([self._least_bound, *filter(math.isfinite, own)]) for name, own in allowed.items()}

    def failure(self, call: Call) -> str | None:
        """Stock is asked only where its own residual could matter."""
        for name, worst in self._worst(call, self._device).items():
            if worst > self._least_bound and (ratio := worst / self.bounds[name]) > 1:
                return f"its {name} is {ratio:.3g} times what is allowed"
        return None

    def ratios(self, call: Call) -> dict[str, float]:
        """For each residual, the family's worst over its bound. A route fails above 1."""
        return {name: worst / self.bounds[name] for name, worst in self._worst(call, self._device).items()}
