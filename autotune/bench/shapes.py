"""What a bench times."""

from __future__ import annotations

import random

from autotune.core.axes import NRHS
from autotune.core.names import CPU, CUDA, DEFAULT_OP, REAL_DTYPES
from autotune.core.problem import Problem
from autotune.ops.registry import OPS
from autotune.plan.grid import log_uniform

# The largest n, batch, n²·batch and n³·batch.
_BOUNDS = {CUDA: (2048, 2**17, 2**26, 2**35), CPU: (64, 256, 2**14, 2**18)}

SINGLE, CHECKED, BACK_TO_BACK, WITH_BACKWARD = MODES = ("single", "checked", "back_to_back", "with_backward")
IN_A_ROW = 8  # calls back to back


def drawn(count: int, seed: int, device: str) -> list[Problem]:
    """Log-uniform, with the real dtypes in turn. No sweep draws from this stream."""
    largest_n, largest_batch, elements, work = _BOUNDS[device]
    generator = random.Random(f"bench {seed}")

    problems: dict[Problem, None] = {}
    while len(problems) < count:
        dtype = REAL_DTYPES[len(problems) % 2]
        n, batch = log_uniform(generator, 2, largest_n), log_uniform(generator, 1, largest_batch)
        problem = Problem(DEFAULT_OP, dtype, n, batch)
        if problem.elements <= elements and problem.work <= work:
            problems[problem] = None
    return list(problems)


def small(op: str) -> list[Problem]:
    """From the least up: among these are the calls on which the cost of passing on shows most."""
    return [
        OPS[op].problem(dtype, n, batch, {NRHS: 1})
        for n in (1, 4, 16, 32, 64, 96, 128, 192)
        for batch in (1, 2, 4, 32)
        for dtype in REAL_DTYPES
    ]
