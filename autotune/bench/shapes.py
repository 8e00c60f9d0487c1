"""What a bench times."""

from __future__ import annotations

import random

from autotune.core.axes import NRHS, Axis, M, Value
from autotune.core.names import CPU, CUDA, DEFAULT_OP, REAL_DTYPES
from autotune.core.problem import Problem
from autotune.ops.registry import OPS
from autotune.plan.grid import log_uniform

# The largest n, batch, n²·batch and n³·batch.
_BOUNDS = {CUDA: (2048, 2**17, 2**26, 2**35), CPU: (64, 256, 2**14, 2**18)}

# For the other ops: the largest n, batch and other size, and the most elements in one tensor.
_SMALL_BOUNDS = {CUDA: (128, 2**17, 4096, 2**24), CPU: (32, 256, 64, 2**14)}
# For tall and wide matrices: the largest shorter side, stretch and batch, and the batch if a side is long.
_RECTANGULAR_BOUNDS = {CUDA: (128, 32, 4096, 256), CPU: (16, 4, 64, 16)}
_LONG_SIDE = 33
LARGE_SHARE = 8  # for so many of their small shapes, they get one of the inverse's large ones

SINGLE, CHECKED, BACK_TO_BACK, WITH_BACKWARD = MODES = ("single", "checked", "back_to_back", "with_backward")
IN_A_ROW = 8  # calls back to back


def modes_for(op: str) -> tuple[str, ...]:
    return MODES if op == DEFAULT_OP else (SINGLE, *[WITH_BACKWARD] * OPS[op].bench_with_backward)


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


def _rectangular(op: str, count: int, seed: int, device: str) -> list[Problem]:
    """Half are square. A quarter of the others are wide, unless the op is a solve."""
    largest_side, stretch, largest_batch, batch_if_long = _RECTANGULAR_BOUNDS[device]
    *_, largest_size, elements = _SMALL_BOUNDS[device]
    generator, declared = random.Random(f"bench {seed} {op}"), OPS[op]

    problems: dict[Problem, None] = {}
    while len(problems) < count:
        m = n = log_uniform(generator, 2, largest_side)
        if M in declared.sizes and generator.random() < 0.5:
            m = round(2 * n * (stretch / 2) ** generator.random())
        batch = log_uniform(generator, 1, batch_if_long if m >= _LONG_SIDE else largest_batch)
        if NRHS not in declared.sizes and generator.random() < 0.25:
            m, n = n, m
        nrhs = generator.choice((1, n, log_uniform(generator, 1, largest_size)))
        values: dict[Axis, Value] = {M: m, NRHS: nrhs}
        values.update((declared.bench_setting or {}).items())
        problem = declared.problem(REAL_DTYPES[len(problems) % 2], n, batch, values)
        if problem.largest_input <= elements:
            problems[problem] = None
    return list(problems)


def drawn_for(op: str, count: int, seed: int, device: str) -> list[Problem]:
    """For an op other than the default: `count` small shapes, and then a few with a larger n."""
    if OPS[op].bench_setting is not None:
        return _rectangular(op, count, seed, device)
    small_n, largest_batch, largest_size, small_elements = _SMALL_BOUNDS[device]
    large_n, _, large_elements, work = _BOUNDS[device]
    generator, declared = random.Random(f"bench {seed} {op}"), OPS[op]
    if declared.bench_bounds:
        small_n, largest_batch = map(min, (small_n, largest_batch), declared.bench_bounds)

    problems: dict[Problem, None] = {}
    while len(problems) < count + count // LARGE_SHARE * (not declared.bench_bounds):
        is_small = len(problems) < count
        n = log_uniform(generator, *((2, small_n) if is_small else (small_n + 1, large_n)))
        values: dict[Axis, Value] = {
            size: generator.choice((1, n, log_uniform(generator, 1, largest_size))) for size in declared.sizes
        }
        values.update(({} if declared.bench_bounds else generator.choice(declared.settings)).items())
        dtype, batch = REAL_DTYPES[len(problems) % 2], log_uniform(generator, 1, largest_batch)
        problem = declared.problem(dtype, n, batch, values)
        if problem.largest_input <= (small_elements if is_small else large_elements) and problem.work <= work:
            problems[problem] = None
    return list(problems)


def small(op: str) -> list[Problem]:
    """From the least up: among these are the calls on which the cost of passing on shows most.

    Above n 32 an orthogonal factorisation takes so long that this cost would be lost in its noise.
    """
    return [
        OPS[op].problem(dtype, n, batch, {NRHS: 1})
        for n in (
            1,
            4,
            16,
            32,
            *(64, 96, 128, 192) * (OPS[op].bench_setting is None and not OPS[op].bench_bounds),
        )
        for batch in (1, 2, 4, 32)
        for dtype in REAL_DTYPES
    ]
