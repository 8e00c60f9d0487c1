"""Large batches of tiny matrices through `torch.linalg.inv_ex`, beside a plain copy. Needs a GPU.

python benchmarks/against_a_copy.py TABLE
"""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from itertools import product
from typing import Any

import torch

import autotune
from autotune.core.names import CUDA, DTYPES
from autotune.core.problem import Problem
from autotune.measure.timer import Timer
from autotune.ops.checking import reference
from autotune.ops.registry import routes_of
from autotune.ops.running import routes

INPUT_BYTES = (256 << 20, 1 << 30)
SIZES = range(1, 9)


def over_a_copy(problem: Problem, table: autotune.Table) -> str:
    """Where the table's range ends, the kernel is called directly, and its figure stands in brackets."""
    matrices = reference("inv").make_input(problem, torch.device("cuda"), 0)
    call: Callable[[torch.Tensor], Any] = torch.linalg.inv_ex
    if not (is_covered := problem in table.entries[problem.op_and_dtype].range):
        spec = next(s for s in routes_of("inv", CUDA).values() if s.is_one_launch and s.takes(problem))
        call = routes.load(spec).call
    inverse, info = call(matrices)
    given, transposed, info = (torch.cat([each[:999], each[-999:]]) for each in (matrices, inverse.mT, info))
    if wrong := reference("inv").check(given, transposed.mT, info):
        sys.exit(f"{problem}: {wrong}")
    calls: dict[str, Callable[[], object]] = {
        "copy": matrices.clone,
        "inverse": functools.partial(call, matrices),
    }
    times = Timer(torch.cuda.synchronize).medians(list(calls), calls.__getitem__)
    return ("{:.2f}" if is_covered else "({:.2f})").format(times["inverse"] / times["copy"])


def main(path: str) -> None:
    table = autotune.load_table(path)
    autotune.enable(table)
    print(f"{torch.cuda.get_device_name()}: the time of inv_ex over that of a copy")
    print(f"{'n':20}", *(f"{n:7}" for n in SIZES))
    for size, dtype in product(INPUT_BYTES, DTYPES):
        problems = (
            Problem("inv", dtype, n, -(-size // (n * n * getattr(torch, dtype).itemsize))) for n in SIZES
        )
        print(f"{dtype:11}{size >> 20:5} MiB", *(f"{over_a_copy(p, table):>7}" for p in problems), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
