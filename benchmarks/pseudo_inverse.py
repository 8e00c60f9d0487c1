"""What our last step of the pseudo-inverse gains, on the shapes of `autotune bench`.

python benchmarks/pseudo_inverse.py [SHAPES]

The SVD is rerouted on both sides. They take turns, with all the shapes in each.
"""

from __future__ import annotations

import sys
from dataclasses import replace
from functools import partial
from statistics import geometric_mean, median
from unittest import mock

import torch

from autotune.bench import shapes
from autotune.core.names import CUDA
from autotune.measure.timer import Timer
from autotune.ops import checking
from autotune.ops.registry import OPS
from autotune.runtime import selection
from autotune.runtime.rerouting import Rerouting

TURNS = 3


def times_us(inputs: list[torch.Tensor], *, with_our_step: bool) -> list[float]:
    timer, svd = Timer(torch.cuda.synchronize), OPS["svd"]
    with mock.patch.dict(OPS, svd=svd if with_our_step else replace(svd, shortcuts={})):
        rerouting = Rerouting(replace(selection.select(None, False), any_signs=True))
    rerouting.start()
    calls = [partial(torch.linalg.pinv, matrices) for matrices in inputs]
    times = [min(median(timer.turn(call)) for _ in range(3)) for call in calls]
    rerouting.stop()
    return times


def main(count: int = 60) -> None:
    problems = shapes.drawn_for("svd", count, 0, CUDA)
    inputs = [checking.make_input(problem, torch.device(CUDA), 0)[0] for problem in problems]
    turns = [[times_us(inputs, with_our_step=side) for side in (False, True)] for _ in range(TURNS)]
    without, with_it = ([*map(median, zip(*side, strict=True))] for side in zip(*turns, strict=True))
    gains = [before / after for before, after in zip(without, with_it, strict=True)]
    print(
        f"Over {count} shapes: {geometric_mean(without):.0f} µs with stock's last steps, and "
        f"{geometric_mean(with_it):.0f} µs with ours. The gain is {geometric_mean(gains):.2f}×, and at "
        f"least {min(gains):.2f}×."
    )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
