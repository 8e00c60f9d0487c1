"""The time of `inv_ex` on a batch that holds one NaN or infinity, with a table on and off. Needs a GPU.

python benchmarks/flawed_input.py [TABLE]
"""

from __future__ import annotations

import math
import sys
import time
from itertools import product
from statistics import median

import torch
from torch import Tensor

import autotune
from autotune.core.problem import Problem
from autotune.ops.lu.reference import inv

SHAPES = ((4, 512), (16, 512), (4, 384), (4, 256), (2, 1024), (64, 128), (1, 200))  # batch and n
DTYPES = ("float32", "float64", "complex64", "complex128")


def milliseconds(matrices: Tensor) -> float:
    times = []
    for _ in range(5):
        torch.cuda.synchronize()
        start = time.perf_counter()
        torch.linalg.inv_ex(matrices)
        torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    return median(times) * 1e3


def main(table: str) -> None:
    print("In ms, with the table and on stock: clean; NaN first, in the middle and last; infinity last")
    worst = 0.0
    for dtype, (batch, n) in product(DTYPES, SHAPES):
        clean = inv.make_input(Problem("inv", dtype, n, batch), torch.device("cuda"), 0)
        inputs = [clean]
        for place, value in ((0, math.nan), (n // 2, math.nan), (n - 1, math.nan), (n - 1, math.inf)):
            inputs.append(clean.clone())
            inputs[-1][0, place, place] = value
        with autotune.enable(table, force=True):
            ours = list(map(milliseconds, inputs))
        pairs = list(zip(ours, map(milliseconds, inputs), strict=True))
        worst = max(worst, *(one / other for one, other in pairs))
        print(f"{dtype:11}{batch:3} × {n:4}", *(f"{one:7.2f} /{other:6.2f}" for one, other in pairs))
    print(f"At worst it takes {worst:.2f}× stock's time.")


if __name__ == "__main__":
    main(sys.argv[1] if sys.argv[1:] else "h100")
