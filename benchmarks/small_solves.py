"""Solves and determinants of few rows with the tables on: beside a copy, and in two special calls.

It needs a GPU.

python benchmarks/small_solves.py
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from functools import partial
from itertools import product
from typing import Any

import torch

import autotune
from autotune.core.axes import NRHS
from autotune.core.names import CUDA, DTYPES
from autotune.core.problem import Problem
from autotune.measure.timer import Timer
from autotune.ops import checking
from autotune.ops.declaration import SolveKernels
from autotune.ops.registry import OPS

INPUT_BYTES, SIZES, MANY = 256 << 20, range(2, 9), 100


def medians(**calls: Callable[[], object]) -> dict[str, float]:
    return Timer(torch.cuda.synchronize).medians(list(calls), calls.__getitem__)


def checked(problem: Problem) -> tuple[Callable[[], Any], int]:
    """The public call, and the bytes of its inputs and results. Those count an LU that it keeps."""
    arguments, reference = checking.make_input(problem, torch.device(CUDA), 0), checking.reference(problem.op)
    results = checking.as_tuple(reference.stock(*arguments))
    if wrong := checking.why_a_sample_is_wrong(problem.op, arguments, results):
        sys.exit(f"{problem}: {wrong}")
    size = sum(each.nbytes for each in (*arguments, *results) if isinstance(each, torch.Tensor))
    return partial(getattr(reference, "public", reference.stock), *arguments), size


def over_a_copy(op: str, dtype: str, n: int, nrhs: int) -> float:
    """The copy reads and writes as many bytes in all as the call does."""
    batch = INPUT_BYTES // (getattr(torch, dtype).itemsize * n * (n + nrhs))
    call, size = checked(OPS[op].problem(dtype, n, batch, {NRHS: nrhs}))
    times = medians(ours=call, copy=torch.empty(size // 8, device=CUDA).clone)
    return times["ours"] / times["copy"]


def mixture_model() -> Callable[[], Any]:
    """The Mahalanobis distances of 50,000 points in 16 dimensions from each of eight components."""
    factors = torch.randn(8, 16, 16, device=CUDA).tril() / 4 + 3 * torch.eye(16, device=CUDA)
    points = torch.randn(50_000, 16, device=CUDA)
    return partial(torch.linalg.solve_triangular, factors, points.mT, upper=False)


def main() -> None:
    print(torch.cuda.get_device_name())
    mixture = mixture_model()
    on_stock = medians(call=mixture)["call"]
    autotune.enable()
    print(f"A mixture model's solve: {medians(call=mixture)['call']:.0f} µs, and {on_stock:.0f} µs on stock")
    problem = OPS["solve_triangular"].problem("float32", 2, 2, {NRHS: 524_281})
    print(f"{problem}: right, in {medians(call=checked(problem)[0])['call']:.0f} µs")

    print(f"{'The time over a copy’s, by n':40}", *(f"{n:5}" for n in SIZES))
    for op, dtype in product((op for op in OPS.values() if isinstance(op.fused, SolveKernels)), DTYPES):
        for nrhs in (1, "n", MANY) if op.sizes else (0,):
            ratios = (over_a_copy(op.name, dtype, n, n if isinstance(nrhs, str) else nrhs) for n in SIZES)
            label = f"{op.name} {dtype}" + f", nrhs {nrhs}" * bool(nrhs)
            print(f"{label:40}", *(f"{ratio:5.2f}" for ratio in ratios), flush=True)


if __name__ == "__main__":
    main()
