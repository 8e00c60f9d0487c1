"""Whether a route is as accurate as stock on hard matrices (docs/guarantees.md)."""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor

from autotune.core.axes import M
from autotune.core.problem import Problem
from autotune.errors import LeftToStockError
from autotune.ops.checking import as_tuple, families, reference, small_values
from autotune.ops.declaration import BADLY_SCALED, REAL
from autotune.ops.registry import OPS

TIMES_STOCKS, ROUNDINGS_A_ROW = 4, 10  # a residual may reach the larger of these two bounds
FEW_MATRICES, FEW_FROM_N = 4, 512
SMALL_VALUES = "relative error in a small value"

Call = Callable[..., Any]


def _joined(answers: Iterable[tuple[Tensor, ...]]) -> list[Tensor]:
    return [torch.cat(parts) for parts in zip(*answers, strict=True)]


class Trial:
    """One family of matrices, handed to routes in batches of the problem's size.

    `stock` must run on `device`, and `on_cpu` on the CPU.
    """

    def __init__(
        self,
        problem: Problem,
        family: str,
        device: torch.device,
        stock: Call,
        on_cpu: Call,
        few_from_n: int = FEW_FROM_N,
    ) -> None:
        op, dtype = OPS[problem.op], getattr(torch, problem.dtype)
        self._op, self._batch, self._device = reference(problem.op), problem.batch, device
        self._stock, self._on_cpu = stock, on_cpu
        rows, columns = M.code(problem) or problem.n, problem.n
        shorter, longer = sorted((rows, columns))
        count = FEW_MATRICES if shorter >= few_from_n else families.COUNT
        matrices = families.matrices(
            family, columns, dtype, is_hermitian=op.is_hermitian, rows=rows, count=count
        )
        self._arguments = as_tuple(self._op.input_from(matrices, problem))
        # Every batch is whole, so the last may start on the family again.
        self._chosen = torch.arange(-(-count // self._batch) * self._batch) % count
        self._matrices = matrices[self._chosen].to(device)
        self._least_bound = ROUNDINGS_A_ROW * max(shorter, longer**0.5) * torch.finfo(dtype).eps
        self._values_at = None
        if family in BADLY_SCALED:
            self._values_at = [each.dtype for each in op.outputs.values()].index(REAL)

    def _given(self, device: torch.device, chosen: Tensor) -> list[Any]:
        """Copies, since a faulty route may write to them."""
        return [each[chosen].to(device) if isinstance(each, Tensor) else each for each in self._arguments]

    def _answer(self, call: Call, device: torch.device) -> list[Tensor]:
        def for_batch(chosen: Tensor) -> tuple[Tensor, ...]:
            with contextlib.suppress(LeftToStockError):
                return as_tuple(call(*self._given(device, chosen)))
            if len(chosen) <= FEW_MATRICES:
                return as_tuple(self._stock(*self._given(device, chosen)))
            # One matrix that is handed over must not hide all the others from the trial.
            return tuple(_joined(map(for_batch, chosen.chunk(2))))

        return [each.to(self._device) for each in _joined(map(for_batch, self._chosen.split(self._batch)))]

    def _worst(self, answer: list[Tensor]) -> dict[str, float]:
        residuals = self._op.residuals(self._matrices, *self._given(self._device, self._chosen), *answer)
        return {name: float(each.nan_to_num(torch.inf, torch.inf).max()) for name, each in residuals.items()}

    @functools.cached_property
    def _stocks_answer(self) -> list[Tensor] | None:
        with contextlib.suppress(torch.linalg.LinAlgError):  # type: ignore[attr-defined]
            return self._answer(self._stock, self._device)
        return None

    @functools.cached_property
    def bounds(self) -> dict[str, float]:
        """Where stock itself overflows or gives up, it excuses nothing."""
        answers = self._answer(self._on_cpu, torch.device("cpu")), self._stocks_answer
        references = [self._worst(answer) for answer in answers if answer]
        allowed = {name: [TIMES_STOCKS * each[name] for each in references] for name in references[0]}
        return {name: max([self._least_bound, *filter(math.isfinite, own)]) for name, own in allowed.items()}

    @functools.cached_property
    def _stocks_and_exact_values(self) -> tuple[Tensor, Tensor]:
        def for_multiple(factor: float) -> Tensor:
            assert self._values_at is not None
            answer = self._answer(lambda first, *rest: self._stock(first * factor, *rest), self._device)
            return answer[self._values_at] / factor

        stocks = torch.stack([*map(for_multiple, small_values.MULTIPLES)])
        return stocks, small_values.exact_sizes(self._matrices)

    def _of_small_values(self, answer: list[Tensor]) -> dict[str, float]:
        if self._values_at is not None:
            with contextlib.suppress(torch.linalg.LinAlgError):  # type: ignore[attr-defined]
                values = answer[self._values_at]
                return {SMALL_VALUES: small_values.excess(values, *self._stocks_and_exact_values)}
        return {}

    def failure(self, call: Call) -> str | None:
        """Stock is asked only where its own residual could matter."""
        answer = self._answer(call, self._device)
        large = {name: worst for name, worst in self._worst(answer).items() if worst > self._least_bound}
        ratios = {name: worst / self.bounds[name] for name, worst in large.items()}
        for name, ratio in (ratios | self._of_small_values(answer)).items():
            if ratio > 1:
                return f"its {name} is {ratio:.3g} times what is allowed"
        return None

    def ratios(self, call: Call) -> dict[str, float]:
        """For each residual, the family's worst over its bound. A route fails above 1."""
        answer = self._answer(call, self._device)
        of_residuals = {name: worst / self.bounds[name] for name, worst in self._worst(answer).items()}
        return of_residuals | self._of_small_values(answer)
