"""The shapes that a plan covers: a coarse grid in order of need, sentinels, and random draws."""

from __future__ import annotations

import math
import random
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product

from autotune import catalog
from autotune.problem import Problem
from autotune.sweep.plan import Plan

# Each level fills in the one before, so a sweep that is cut short still spans the whole range.
# The neighbours (16, 17), (32, 33), (63, 64), (128, 129), (511, 512) and (1024, 1025) in n, and
# (1, 2, 3), (8, 9) and (16, 17) in batch, are where PyTorch or a library changes its algorithm.
_SIZE_LEVELS = (
    (2, 8, 32, 64, 128, 512, 2048),
    (4, 16, 17, 33, 96, 129, 256, 1024),
    (3, 6, 11, 23, 47, 63, 181, 307, 384, 511, 701, 1025, 1451),
)
_BATCH_LEVELS = ((1, 4, 64, 4096), (2, 16, 512, 65536), (3, 8, 9, 17, 32, 181, 1448, 16384))
_SENTINELS = ((32, 4), (96, 32), (192, 4))
# The state moves thresholds here, in float32.
_DENSE_SIZES = (64, 80, 96, 112, 128, 144, 160, 192, 224, 256)
_DENSE_BATCHES = (3, 4, 6, 8, 12, 16, 24, 32, 64, 128, 256, 512)
_TRACED_SIZES = (2, 16, 17, 32, 33, 64, 128, 129, 256, 512, 1025)
_TRACED_BATCHES = (1, 2, 3, 16, 17, 256)


@dataclass(frozen=True)
class _Bounds:
    n: int
    batch: int
    elements: int
    work: int


_BOUNDS = {catalog.CUDA: _Bounds(2048, 2**20, 2**26, 2**35), catalog.CPU: _Bounds(512, 4096, 2**19, 2**27)}


class Grid:
    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._bounds = _BOUNDS[plan.device]
        self.kinds = list(product(plan.ops, plan.dtypes))

    def largest_batch(self, n: int) -> int:
        bounds = self._bounds
        return max(1, min(bounds.batch, bounds.elements // n**2, bounds.work // n**3))

    def holds(self, n: int, batch: int) -> bool:
        plan = self._plan
        if n not in (plan.sizes or range(2, self._bounds.n + 1)):
            return False
        if plan.batches:
            return batch in plan.batches and (bool(plan.sizes) or batch <= self.largest_batch(n) or n == 2)
        return 1 <= batch <= self.largest_batch(n)

    def _problems(self, shapes: list[tuple[int, int]]) -> list[Problem]:
        return [Problem(op, dtype, n, batch) for n, batch in shapes for op, dtype in self.kinds]

    def _is_needless(self, n: int, batch: int) -> bool:
        """Large matrices take most of the time, so the planner's own grid is thinner there."""
        if self._plan.sizes or self._plan.batches:
            return False
        return (n > 256 and batch in (9, 17)) or (n in (511, 1025) and batch not in (1, 2, 4, 16))

    def levels(self) -> list[list[Problem]]:
        levels: list[list[Problem]] = []
        seen: set[tuple[int, int]] = set()
        for depth in range(1, len(_SIZE_LEVELS) + 1):
            sizes = self._plan.sizes or sum(_SIZE_LEVELS[:depth], ())
            batches = self._plan.batches or sum(_BATCH_LEVELS[:depth], ())
            wanted = {*product(sizes, batches), *((n, self.largest_batch(n)) for n in sizes)}
            wanted -= {shape for shape in wanted if self._is_needless(*shape)}
            # Small inputs first on the first level, so that even a slow card gets through most of it.
            shapes = sorted((s for s in wanted - seen if self.holds(*s)), key=lambda s: (s[0] ** 2 * s[1], s))
            if levels:
                random.Random(self._plan.seed).shuffle(shapes)
            seen |= wanted
            levels.append(self._problems(shapes))
        return levels

    def dense(self) -> list[Problem]:
        shapes = [shape for shape in product(_DENSE_SIZES, _DENSE_BATCHES) if self.holds(*shape)]
        random.Random(self._plan.seed).shuffle(shapes)
        return [problem for problem in self._problems(shapes) if problem.dtype == "float32"]

    def sentinels(self) -> list[Problem]:
        return self._problems(list(_SENTINELS if self._plan.search == "full" else _SENTINELS[:2]))

    def traced(self) -> list[Problem]:
        """Both sides of each known switch, short of the shapes that launch kernels by the ten thousand."""
        sizes = _TRACED_SIZES if self._plan.search == "full" else (16, 32, 64, 129, 512)
        return self._problems([(n, b) for n, b in product(sizes, _TRACED_BATCHES) if n <= 256 or b <= 3])

    def draws(self, op: str, dtype: str, purpose: str) -> Iterator[Problem]:
        """Distinct shapes, log-uniform over the range. Ends when new ones have become rare."""
        generator = random.Random(f"{self._plan.seed} {purpose} {op} {dtype}")

        def draw(given: tuple[int, ...], least: int, largest: int) -> int:
            if given:
                return given[int(generator.random() * len(given))]
            return int(least * math.exp(generator.random() * math.log((largest + 1) / least)))

        seen = set()
        misses = 0
        while misses < 200:
            shape = draw(self._plan.sizes, 2, self._bounds.n), draw(self._plan.batches, 1, self._bounds.batch)
            if shape in seen or not self.holds(*shape):
                misses += 1
                continue
            misses = 0
            seen.add(shape)
            yield Problem(op, dtype, *shape)
