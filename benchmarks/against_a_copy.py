"""Large batches of tiny matrices through `torch.linalg.inv_ex`, beside a plain copy. Needs a GPU.

python benchmarks/against_a_copy.py [TABLE]
"""

from __future__ import annotations

import functools
import sys
from itertools import product

import torch

import autotune
from autotune import catalog, ops, routes
from autotune.problem import Problem
from autotune.sweep.timer import Timer

INPUT_BYTES = (256 << 20, 1 << 30)
SIZES = range(1, 9)


def over_a_copy(problem: Problem) -> dict[str, float]:
    matrices = ops.module("inv").make_input(problem, torch.device("cuda"), 0)
    calls = {"copy": matrices.clone, "inv_ex": functools.partial(torch.linalg.inv_ex, matrices)}
    # The first of the package's own routes that takes it, whatever the table says.
    spec = next(
        s for s in catalog.ROUTES if s.op == "inv" and s.library == catalog.FUSED and s.takes(problem)
    )
    calls["kernel"] = functools.partial(routes.load(spec, routes.Setup()).call, matrices)
    for name in ("inv_ex", "kernel"):
        inverse, info = calls[name]()
        ends = (torch.cat([each[:999], each[-999:]]) for each in (matrices, inverse.mT, info))
        given, transposed, info = ends
        if wrong := ops.module("inv").wrong_matrices(given, transposed.mT, info):
            sys.exit(f"{problem}: {wrong}")
    times = Timer(torch.cuda.synchronize).medians(list(calls), calls.__getitem__)
    return {name: times[name] / times["copy"] for name in ("inv_ex", "kernel")}


if __name__ == "__main__":
    autotune.enable(*sys.argv[1:])
    print(f"{torch.cuda.get_device_name()}: the time over a copy's, as inv_ex (as the kernel's route)")
    print(f"{'n':20}", *(f"{n:12}" for n in SIZES))
    for size, dtype in product(INPUT_BYTES, catalog.DTYPES):
        batches = (-(-size // (n * n * getattr(torch, dtype).itemsize)) for n in SIZES)
        found = [over_a_copy(Problem("inv", dtype, *shape)) for shape in zip(SIZES, batches, strict=True)]
        print(
            f"{dtype:11}{size >> 20:5} MiB",
            *(f"{f['inv_ex']:5.2f} ({f['kernel']:.2f})" for f in found),
            flush=True,
        )
