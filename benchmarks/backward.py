"""Where the time of a forward and backward pass goes, on the shapes of a bench. It needs a GPU.

PyTorch hands each backward pass to a thread of its own, and waits for it. This times an op with and without
that, beside a pass that only negates one number.

python benchmarks/backward.py OP TABLE
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from statistics import median

import torch

import autotune
from autotune.analysis.timings import geometric_mean
from autotune.bench import shapes, worker
from autotune.core.names import CUDA
from autotune.measure.timer import Timer
from autotune.ops import checking

SHAPES, TURNS = 200, 3


def microseconds(call: Callable[[], object]) -> float:
    call()
    timer = Timer(torch.cuda.synchronize)
    return median(time for _ in range(TURNS) for time in timer.turn(call))


def main(op: str, table_name: str) -> None:
    device, problems = torch.device(CUDA), shapes.drawn_for(op, SHAPES, 0, CUDA)[:SHAPES]
    table = autotune.load_table(table_name)
    leaf = torch.ones((), device=device, requires_grad=True)
    for has_own_thread in (True, False):
        with torch.autograd.set_multithreading_enabled(has_own_thread):
            least = microseconds(lambda: torch.autograd.grad(-leaf, leaf, leaf))
            gains = []
            for problem in problems:
                call = worker.call_in(shapes.WITH_BACKWARD, op, checking.make_input(problem, device, 0))
                on_stock = microseconds(call)
                with autotune.enable(table):
                    gains.append(on_stock / microseconds(call))
        thread = "its own" if has_own_thread else "the calling"
        print(
            f"On {thread} thread, the least pass takes {least:.0f} µs, "
            f"and {op} gains {geometric_mean(gains):.2f}×."
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
