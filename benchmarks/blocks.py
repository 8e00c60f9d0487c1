"""Time the blocked kernels with other strips and tiles: python benchmarks/blocks.py OUT.json [DTYPE ...]

The sizes in autotune/ops/running/blocked/builds.py come from this. Each time is the device's, in µs.
"""

from __future__ import annotations

import json
import sys
from collections.abc import Iterator
from itertools import product
from pathlib import Path
from typing import Any
from unittest import mock

import torch

from autotune.core.axes import NRHS
from autotune.gpu import nvrtc
from autotune.gpu.build import Build
from autotune.ops import checking
from autotune.ops.registry import OPS, timed_route
from autotune.ops.running import routes
from autotune.ops.running.blocked import builds
from autotune.ops.running.blocked.builds import Strips, Tiles

SHAPES = [
    (n, batch)
    for n in (150, 250, 400, 700, 1000, 1500, 2048)
    for batch in (1, 8, 64, 1024)
    if n**3 * batch <= 2**35
]
# For each op that is timed: its kernel's source, and the function that chooses that kernel's sizes.
KERNELS = {
    "lu_factor": (builds.LU, "lu_strips"),
    "qr": (builds.QR, "qr_strips"),
    "cholesky": (builds.CHOLESKY, "cholesky_tiles"),
    "solve_triangular": (builds.SUBSTITUTION, "substitution_tiles"),
}


def candidates(op: str, dtype: str) -> Iterator[Strips | Tiles]:
    """Those whose numbers fit a thread's registers."""
    words = getattr(torch, dtype).itemsize // 4
    if op == "lu_factor":
        for rows, columns, chunk, blocks in product((1, 2, 4, 8), (4, 8, 16, 32), (2, 4, 8, 16), (1, 2)):
            held, passing = rows * columns * words, rows * chunk * words
            fits = 32 <= held <= 128 and passing <= 64 and (blocks == 1 or held + passing <= 96)
            if fits and chunk <= columns <= 4 * chunk:
                yield Strips(rows, columns, chunk, blocks)
    elif op == "qr":
        for rows, columns, parts, blocks in product((4, 8, 16), (4, 8, 16), (1, 2), (1, 2)):
            if 32 <= rows * columns * words <= 128 // blocks:
                yield Strips(rows, columns, columns // parts, blocks)
    else:
        for height, width in product((32, 64), (16, 32, 64)):
            if height * words <= 128 and width <= height and (op != "cholesky" or width == height):
                yield Tiles(height, width)


def every_build(dtypes: list[str]) -> list[Build]:
    return [
        each.build(KERNELS[op][0], dtype)
        for op in KERNELS
        for dtype in dtypes
        for each in candidates(op, dtype)
    ]


def device_us(call: Any, given: Any) -> float:
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    times: list[float] = []
    for _ in range(3):
        torch.cuda._sleep(200_000)  # so that every launch is queued before the first starts
        start.record()
        call(*given)
        end.record()
        end.synchronize()
        times.append(1000 * start.elapsed_time(end))
    return round(min(times), 1)


def timings(op: str, dtype: str) -> Iterator[dict[str, Any]]:
    for n, batch in SHAPES:
        # A single right-hand side would take its own kernel, whatever the tiles.
        for nrhs in (2, n) if NRHS in OPS[op].axes else (n,):
            problem, times = OPS[op].problem(dtype, n, batch, {NRHS: nrhs}), {}
            given = checking.make_input(problem, torch.device("cuda"), 0)
            for each in candidates(op, dtype):
                if isinstance(each, Tiles) or each.threads(n) <= builds.MAX_THREADS_OF_A_STRIP:
                    with mock.patch.object(builds, KERNELS[op][1], return_value=each):
                        call = routes.load(timed_route(op, "blocked")).call
                        times[str(tuple(vars(each).values()))] = device_us(call, given)
            yield {**problem.record, "times_us": times}


if __name__ == "__main__":
    dtypes = sys.argv[2:] or ["float32", "float64", "complex128"]
    torch.zeros(1, device="cuda")
    nvrtc.compile_ahead(every_build(dtypes))
    rows = [row for op in KERNELS for dtype in dtypes for row in timings(op, dtype)]
    Path(sys.argv[1]).write_text(json.dumps(rows))
