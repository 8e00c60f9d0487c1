"""The shapes that a plan covers: a coarse grid in order of need, sentinels, and random draws."""

from __future__ import annotations

import math
import random
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product

from autotune.core.axes import NRHS, SAME_AS_N, Axis, M, Option, Size, Value
from autotune.core.names import CPU, REAL_DTYPES, STOCK
from autotune.core.problem import Problem
from autotune.ops.declaration import shorter_side
from autotune.ops.registry import OPS
from autotune.ops.route_spec import RouteSpec
from autotune.plan.plan import Plan, fits_in_limit

# Each level fills in the one before, so a sweep that is cut short still spans the whole range.
# The neighbours (16, 17), (32, 33), (63, 64), (128, 129), (511, 512) and (1024, 1025) in n, and
# (1, 2, 3), (8, 9) and (16, 17) in batch, are where PyTorch or a library changes its algorithm.
_SIZE_LEVELS = (
    (2, 8, 32, 64, 128, 512, 2048, 8192),
    (4, 16, 17, 33, 96, 129, 256, 1024, 4096),
    (3, 6, 11, 23, 47, 63, 181, 307, 384, 511, 701, 1025, 1451, 2896),
)
_BATCH_LEVELS = ((1, 4, 64, 4096), (2, 16, 512, 65536), (3, 8, 9, 17, 32, 181, 1448, 16384))
# The first level has only single matrices past our kernels' last n, and a batch there takes other routes.
_PAST_OUR_KERNELS = (2049, 2)
_SENTINELS = ((32, 4, SAME_AS_N), (96, 32, SAME_AS_N), (192, 4, 1))  # n, batch, and any other size
# The state moves thresholds here, in float32.
_DENSE_SIZES = (64, 80, 96, 112, 128, 144, 160, 192, 224, 256)
_DENSE_BATCHES = (3, 4, 6, 8, 12, 16, 24, 32, 64, 128, 256, 512)
_TRACED_SIZES = (2, 16, 17, 32, 33, 64, 128, 129, 256, 512, 1025)
_TRACED_BATCHES = (1, 2, 3, 16, 17, 256)
# Past so many right-hand sides MAGMA solves with cuBLAS's kernels alone, and would seem not to run.
_MAX_TRACED_SIZE = 1024
_FEW_TRACED = tuple(product((4, 16, 32, 129, 512), (1, 2, 17)))
# For a size such as nrhs. Shapes take these in turn.
_OTHER_SIZE_STEPS = (2048, 8, 64, 2, 512, 32, 4, 128, 16)
_FEW_RIGHT_HAND_SIDES, _MOST_COMPLEX_WORK = 16, 2**30  # among the large shapes


@dataclass(frozen=True)
class _Bounds:
    n: int
    batch: int
    elements: int
    work: int


def _bounds(device: str, op: str, dtype: str) -> _Bounds:
    if device == CPU:
        return _Bounds(512, 4096, 2**19, 2**27)
    n = OPS[op].largest_n
    # A complex matrix has twice the bytes and four times the work.
    elements, work = (2**26, 2**35) if dtype in REAL_DTYPES else (2**25, 2**33)
    return _Bounds(n, 2**20, max(elements, n**2), max(work, n**3))


def _work(problem: Problem) -> int:
    return shorter_side(problem) * problem.largest_input


def log_uniform(generator: random.Random, least: int, largest: int) -> int:
    return int(least * math.exp(generator.random() * math.log((largest + 1) / least)))


class _OpGrid:
    """The shapes of one op and dtype."""

    def __init__(self, plan: Plan, op: str, dtype: str) -> None:
        self._plan, self._op, self._dtype = plan, OPS[op], dtype
        self._bounds = _bounds(plan.device, op, dtype)
        self._largest_n = min(self._bounds.n, self._reach_of_routes())

    def _reach_of_routes(self) -> int:
        """Past this n only stock could be timed, and there would be nothing to choose."""
        most = self._bounds.n
        limits = (
            s.limits_for(self._dtype)
            for s in self._plan.routes_for(self._op.name).values()
            if s.name != STOCK
        )
        within = (box for box in limits if all(box.span(size).low <= most for size in self._op.sizes))
        reach = max((most if box.n.high is None else box.n.high for box in within), default=0)
        return reach if reach > 1 and self._plan.device != CPU else most

    def at(self, n: int, batch: int, size: int = SAME_AS_N) -> Problem:
        """With every other size at `size`, and the default options."""
        return self._problem(n, batch, dict.fromkeys(self._op.sizes, size), {})

    def _problem(
        self, n: int, batch: int, sizes: Mapping[Size, int], options: Mapping[Option, Value]
    ) -> Problem:
        values: dict[Axis, Value] = {axis: size or n for axis, size in sizes.items()}
        values.update(options.items())
        return self._op.problem(self._dtype, n, batch, values)

    def _largest_batch(self, problem: Problem) -> int:
        bounds = self._bounds
        outputs = (each.shape_for(problem) for each in self._op.outputs.values() if each.is_wanted(problem))
        elements = max(problem.largest_input // problem.batch, *map(math.prod, outputs))
        work = shorter_side(problem) * elements
        fitting = max(1, min(bounds.batch, bounds.elements // elements, bounds.work // work))
        return (
            fitting
            if self._plan.device == CPU
            else int(min(fitting, self._op.stock.longest_batch_to_time(problem)))
        )

    def holds(self, problem: Problem) -> bool:
        plan, (n, batch), sizes = self._plan, problem.shape, problem.other_sizes
        if n not in (plan.sizes or range(2, self._largest_n + 1)):
            return False
        for axis, size in sizes.items():
            if size not in (
                [value or n for value in plan.values_on(axis)] or range(1, max(n, self._bounds.n) + 1)
            ):
                return False
        fits = 1 <= batch <= self._largest_batch(problem)
        if not plan.batches:
            return fits
        asked_for = (bool(plan.sizes) or n == 2) and all(
            size <= n or plan.values_on(axis) for axis, size in sizes.items()
        )
        return batch in plan.batches and (fits or asked_for)

    def _is_needless(self, n: int, batch: int) -> bool:
        """Large matrices take most of the time, so the planner's own grid is thinner there."""
        if self._plan.sizes or self._plan.batches:
            return False
        thin = n in (511, 1025) and batch not in (1, 2, 4, 16)
        return thin or (n > 256 and batch in (9, 17)) or (n > 2048 and batch > 2)

    def _depth(self) -> int:
        """With more axes, or less time, chosen draws are worth more than the finest level."""
        coarse = bool(self._op.axes) or (self._plan.is_wide and self._dtype not in REAL_DTYPES)
        return len(_SIZE_LEVELS) - coarse

    def _variants(self, n: int, batch: int, turn: int, *, thorough: bool) -> list[Problem]:
        """Shapes take the other sizes and the options in turn. A thorough one also gets all other options."""
        tried = []
        for axis in self._op.sizes:
            step = _OTHER_SIZE_STEPS[turn // (len(axis.usual) + 1) % len(_OTHER_SIZE_STEPS)]
            tried.append(self._plan.values_on(axis) or (*axis.usual, step))
        sizes = [dict(zip(self._op.sizes, each, strict=True)) for each in product(*tried)]
        options = self._op.settings
        own = options[turn % len(options)]
        problems = [self._problem(n, batch, sizes[turn % len(sizes)], own)]
        if thorough:
            others = [each for each in options if each != own] or [own]
            problems += [self._problem(n, batch, *each) for each in product(sizes, others)]
        return problems

    def _edge(self, n: int, turn: int) -> Problem:
        (problem,) = self._variants(n, 1, turn, thorough=False)
        return replace(problem, batch=self._largest_batch(problem))

    def levels(self) -> list[list[Problem]]:
        plan = self._plan
        levels: list[list[Problem]] = [[] for _ in _SIZE_LEVELS]
        seen: set[tuple[int, int]] = set()
        for depth in range(self._depth()):
            sizes = plan.sizes or sum(_SIZE_LEVELS[: depth + 1], ())
            shapes = sorted(set(product(sizes, plan.batches or sum(_BATCH_LEVELS[: depth + 1], ()))) - seen)
            seen.update(shapes)
            problems = [
                problem
                for turn, (n, batch) in enumerate(shapes)
                for problem in self._variants(n, batch, turn, thorough=not depth)
                if not self._is_needless(n, batch)
            ]
            if not depth:
                problems.append(self.at(*_PAST_OUR_KERNELS))
            if not depth or not self._op.axes:
                edges = [self._edge(n, turn) for turn, n in enumerate(sizes) if (n, 0) not in seen]
                problems += [edge for edge in edges if edge.n > 2048 or not self._is_needless(*edge.shape)]
                seen.update((n, 0) for n in sizes)
                seen.update(edge.shape for edge in edges)
            # Small inputs first on the first level, so that even a slow card gets through most of it.
            levels[depth] = sorted(set(filter(self.holds, problems)), key=lambda p: (p.elements, p))
            if depth:
                random.Random(plan.seed).shuffle(levels[depth])
        return levels

    def longest(self) -> list[Problem]:
        """One shape far past the others in batch, for an op that declares one."""
        plan = self._plan
        if plan.device == CPU or not self._op.longest_shapes or plan.sizes or plan.batches:
            return []
        return [self.at(*self._op.longest_shapes[self._dtype])]

    def large(self) -> list[Problem]:
        """The op's few shapes past the grid, in the settings that programs use most."""
        plan, op = self._plan, self._op
        if plan.device == CPU or plan.sizes or plan.batches or plan.nrhs or plan.is_short:
            return []
        usual = op.settings if op.bench_setting is None else [op.bench_setting]
        problems = {
            op.problem(self._dtype, n, batch, dict([(M, m), (NRHS, _FEW_RIGHT_HAND_SIDES), *setting.items()]))
            for m, n, batch in op.large_shapes
            for setting in (*usual, *(function.setting for function in op.functions))
        }
        return [p for p in problems if self._dtype in REAL_DTYPES or _work(p) <= _MOST_COMPLEX_WORK]

    def dense(self) -> list[Problem]:
        if self._dtype != "float32" or self._op.axes:
            return []
        problems = [p for shape in product(_DENSE_SIZES, _DENSE_BATCHES) if self.holds(p := self.at(*shape))]
        random.Random(self._plan.seed).shuffle(problems)
        return problems

    def draws(self, purpose: str) -> Iterator[Problem]:
        plan, bounds = self._plan, self._bounds
        generator = random.Random(f"{plan.seed} {purpose} {self._op.name} {self._dtype}")

        def draw(given: tuple[int, ...], least: int, largest: int) -> int:
            if given:
                return given[int(generator.random() * len(given))]
            return log_uniform(generator, least, largest)

        seen = set()
        misses = 0
        while misses < 200:
            n, batch, sizes = draw(plan.sizes, 2, self._largest_n), draw(plan.batches, 1, bounds.batch), {}
            for axis in self._op.sizes:
                # The usual values get half of the draws, since programs use them most.
                any_number = (draw((), 2, bounds.n),) * max(1, len(axis.usual))
                sizes[axis] = draw(plan.values_on(axis) or (*axis.usual, *any_number), 0, 0)
            options = generator.choice(self._op.settings) if self._op.options else {}
            problem = self._problem(n, batch, sizes, options)
            if problem in seen or not self.holds(problem):
                misses += 1
                continue
            misses = 0
            seen.add(problem)
            yield problem


def _by_turns(lists: Iterable[Sequence[Problem]]) -> list[Problem]:
    """One list in which each op and dtype has got equally far at any point."""
    ranked = ((index / len(own), order, p) for order, own in enumerate(lists) for index, p in enumerate(own))
    return [problem for _, _, problem in sorted(ranked)]


class Grid:
    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self.ops_and_dtypes = plan.ops_and_dtypes
        self._of = {pair: _OpGrid(plan, *pair) for pair in self.ops_and_dtypes}

    def at(self, op: str, dtype: str, n: int, batch: int) -> Problem:
        return self._of[op, dtype].at(n, batch)

    def holds(self, problem: Problem) -> bool:
        return problem.op_and_dtype in self._of and self._of[problem.op_and_dtype].holds(problem)

    def levels(self) -> list[list[Problem]]:
        return [
            _by_turns(level) for level in zip(*(grid.levels() for grid in self._of.values()), strict=True)
        ]

    def dense(self) -> list[Problem]:
        return _by_turns(grid.dense() for grid in self._of.values())

    def longest(self) -> list[Problem]:
        return _by_turns(grid.longest() for grid in self._of.values())

    def large(self) -> list[Problem]:
        """The least first, so that a slow card stops before the longest calls."""
        return sorted((p for grid in self._of.values() for p in grid.large()), key=lambda p: (_work(p), p))

    def sentinels(self) -> list[Problem]:
        shapes = _SENTINELS if self._plan.search == "full" else _SENTINELS[:2]
        return [grid.at(*shape) for shape in shapes for grid in self._of.values()]

    def nearest_for(self, spec: RouteSpec, problems: Iterable[Problem]) -> list[Problem]:
        """Those of the route's op, each moved inside its limits."""
        moved = (spec.nearest(problem) for problem in problems if problem.op == spec.op)
        return [problem for problem in dict.fromkeys(moved) if spec.takes(problem) and fits_in_limit(problem)]

    def sizes(self, op: str) -> Sequence[int]:
        return self._plan.sizes or range(2, OPS[op].largest_n + 1)

    def traced(self) -> list[Problem]:
        """Both sides of each known switch, short of the shapes that launch kernels by the ten thousand."""
        sizes = _TRACED_SIZES if self._plan.search == "full" else (4, 16, 32, 64, 129, 512)
        shapes = _FEW_TRACED if self._plan.is_wide else product(sizes, _TRACED_BATCHES)
        return [
            grid.at(n, batch, 1 if turn % 2 else min(n, _MAX_TRACED_SIZE))
            for turn, (n, batch) in enumerate(shape for shape in shapes if shape[0] <= 256 or shape[1] <= 3)
            for grid in self._of.values()
        ]

    def draws(self, op: str, dtype: str, purpose: str) -> Iterator[Problem]:
        """Distinct shapes, log-uniform over the range. Ends when new ones have become rare."""
        return self._of[op, dtype].draws(purpose)
