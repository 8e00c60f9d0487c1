"""What the tables add to the forward and the backward passes of a program in programs.py.

It times the program as it is, without one op's rerouting, without any, and without autograd's own thread.

python benchmarks/program_passes.py NAME OP [DEVICE]
"""

from __future__ import annotations

import sys
import time
from dataclasses import replace
from statistics import median
from typing import Any
from unittest import mock

import torch
from programs import PROGRAMS, Work
from time_programs import default_tables, interval

from autotune.ops.registry import OPS
from autotune.runtime.rerouting import Rerouting

PAIRS = 60


def microseconds_per_gradient(work: Work) -> tuple[float, float]:
    """Outside the backward pass, and inside it."""
    grad, backward_s = torch.autograd.grad, []

    def timed_grad(*arguments: Any) -> Any:
        started = time.perf_counter()
        gradients = grad(*arguments)
        backward_s.append(time.perf_counter() - started)
        return gradients

    with mock.patch.object(torch.autograd, "grad", timed_grad):
        started = time.perf_counter()
        work()
        forward_s = time.perf_counter() - started - sum(backward_s)
    return 1e6 * forward_s / len(backward_s), 1e6 * sum(backward_s) / len(backward_s)


def compare(label: str, work: Work, rerouting: Rerouting) -> None:
    stock: list[tuple[float, float]] = []
    enabled: list[tuple[float, float]] = []
    for pair in range(1 + PAIRS):
        for side in (stock, enabled)[:: 1 if pair % 2 else -1]:
            rerouting.start()  # it keeps its choices, so only the first pair is a warm-up
            if side is stock:
                rerouting.stop()
            side.append(microseconds_per_gradient(work))
            rerouting.stop()
    pairs = list(zip(stock, enabled, strict=True))[1:]
    gains = [sum(off) / sum(on) for off, on in pairs]
    low, high = interval(gains)
    forward, backward = (
        f"{median(off[at] for off, _ in pairs):.0f} {median(on[at] - off[at] for off, on in pairs):+.0f} µs"
        for at in (0, 1)
    )
    print(
        f"{label}: a gain of {median(gains):.3f} ({low:.3f}–{high:.3f}). "
        f"Forward {forward}, backward {backward}."
    )


def main(name: str, op: str, device: str = "cuda") -> None:
    torch.manual_seed(0)
    work, tables = PROGRAMS[name](device), default_tables()
    compare("As it is", work, Rerouting(tables))
    compare(f"With {op} on stock", work, Rerouting(replace(tables, ops=tuple(OPS.keys() - {op}))))
    compare("With every op on stock", work, Rerouting(replace(tables, ops=())))
    with torch.autograd.set_multithreading_enabled(False):
        compare("With the backward pass on the calling thread", work, Rerouting(tables))


if __name__ == "__main__":
    main(*sys.argv[1:])
