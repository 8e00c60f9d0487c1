"""Small QR, SVD and eigh with the tables on: beside a copy, and eigh beside XsyevBatched. Needs a GPU.

python benchmarks/small_spectra.py
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from functools import partial
from itertools import product

import torch

import autotune
from autotune.analysis.timings import geometric_mean
from autotune.bench import shapes
from autotune.core.names import CUDA, REAL_DTYPES
from autotune.core.problem import Problem
from autotune.gpu import buffers
from autotune.measure.timer import Timer
from autotune.ops import checking
from autotune.ops.eigh.routes import cusolver
from autotune.ops.registry import OPS

MILLION, LARGEST_N, SHAPES = 10**6, 32, 300


def checked_call(problem: Problem) -> Callable[[], tuple[torch.Tensor, ...]]:
    arguments = checking.make_input(problem, torch.device(CUDA), 0)
    call = partial(checking.reference(problem.op).stock, *arguments)
    if wrong := checking.why_wrong(problem.op, arguments, call()):
        sys.exit(f"{problem}: {wrong}")
    return call


def medians(**calls: Callable[[], object]) -> dict[str, float]:
    return Timer(torch.cuda.synchronize).medians(list(calls), calls.__getitem__)


def beside_a_copy(problem: Problem) -> str:
    call = checked_call(problem)
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    size = sum(result.nbytes for result in call())
    memory = (torch.cuda.max_memory_allocated() - before) / size
    times = medians(ours=call, copy=torch.empty(size, dtype=torch.uint8, device=CUDA).clone)
    return (
        f"{problem}: {times['ours']:.0f} µs, {times['ours'] / times['copy']:.2f} times a copy of the "
        f"outputs, in {memory:.2f} times their memory"
    )


def over_the_library(problem: Problem) -> float:
    """The library gets the whole batch in one call, after the copy that it needs, and nothing is checked."""
    matrices = checking.make_input(problem, torch.device(CUDA), 0)[0]
    values, info = matrices.new_empty(matrices.shape[:-1]), buffers.new_info(matrices)
    times = medians(
        ours=checked_call(problem),
        library=lambda: cusolver.solve_in_chunks(buffers.copied(matrices), values, info, False, True),
    )
    return times["library"] / times["ours"]


def main() -> None:
    autotune.enable(signs="any")
    print(torch.cuda.get_device_name())
    for op, dtype in product(("qr", "svd", "eigh"), REAL_DTYPES):
        print(beside_a_copy(OPS[op].problem(dtype, 3, MILLION)), flush=True)
    cusolver.MAX_WORKSPACE_BYTES = 2**40
    gains = [over_the_library(p) for p in shapes.drawn_for("eigh", SHAPES, 0, CUDA) if p.n <= LARGEST_N]
    print(
        f"eigh over XsyevBatched on {len(gains)} shapes up to n {LARGEST_N}: {geometric_mean(gains):.2f}× "
        f"(from {min(gains):.2f}× to {max(gains):.2f}×)"
    )


if __name__ == "__main__":
    main()
