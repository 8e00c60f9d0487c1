"""What a bench times."""

from __future__ import annotations

import math
import random

from autotune import catalog
from autotune.problem import Problem

# The largest n, batch, n²·batch and n³·batch.
_BOUNDS = {catalog.CUDA: (2048, 2**17, 2**26, 2**35), catalog.CPU: (64, 256, 2**14, 2**18)}

SINGLE, CHECKED, BACK_TO_BACK, WITH_BACKWARD = MODES = ("single", "checked", "back_to_back", "with_backward")
IN_A_ROW = 8  # calls back to back


def drawn(count: int, seed: int, device: str) -> list[Problem]:
    """Log-uniform, with the real dtypes in turn. No sweep draws from this stream."""
    largest_n, largest_batch, elements, work = _BOUNDS[device]
    generator = random.Random(f"bench {seed}")

    def draw(least: int, largest: int) -> int:
        return int(least * math.exp(generator.random() * math.log((largest + 1) / least)))

    problems: dict[Problem, None] = {}
    while len(problems) < count:
        dtype = catalog.REAL_DTYPES[len(problems) % 2]
        problem = Problem("inv", dtype, draw(2, largest_n), draw(1, largest_batch))
        if problem.elements <= elements and problem.work <= work:
            problems[problem] = None
    return list(problems)


def small(op: str) -> list[Problem]:
    """From the least up: among these are the calls on which the cost of passing on shows most."""
    spec = catalog.OPS[op]
    return [
        Problem(op, dtype, n, batch, 1 if spec.has_nrhs else None, False if spec.has_upper else None)
        for n in (1, 4, 16, 32, 64, 96, 128, 192)
        for batch in (1, 2, 4, 32)
        for dtype in catalog.REAL_DTYPES
    ]
