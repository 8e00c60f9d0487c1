"""Spends a budget: a workload, histories, the coarse grid, the boundaries, and shapes for scoring."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from itertools import chain, islice, product, zip_longest

from autotune.analysis import timings
from autotune.analysis.effect import Sentinels
from autotune.core.measurements import FIT, PINNED, SCORE, SENTINEL, handles_in
from autotune.core.names import CPU, CUDA, MAGMA, PREFERENCES, SLOW, STOCK
from autotune.core.problem import Problem
from autotune.core.table import Range
from autotune.core.workload import WorkloadItem
from autotune.ops.contests import every_contest
from autotune.ops.registry import OPS
from autotune.plan.grid import Grid
from autotune.plan.job import Job
from autotune.plan.plan import DEFAULT_HISTORIES, cpu_seconds, fits_in_limit
from autotune.storage.table_file import portable_default
from autotune.sweep import doubt, refine
from autotune.sweep.schedule import Schedule

MORE_HANDLES = ("handles:5", "handles:8", "handles:12", "handles:20")  # until one leaves the slow state
SCORED_SHAPES = 200  # for each op and dtype
MAX_TRIES = 5  # at one shape, disturbed ones included
# Shares of the time left after the survey at which each stage must end.
HISTORIES_END, COARSE_END, REFINE_END = 0.15, 0.68, 0.87
WIDE_COARSE_END, WIDE_REFINE_END = 0.5, 0.77  # a wide plan has more to score, and gains more by refining
SHORT_REFINE_END = 0.72  # or too few shapes would be left for scoring
WORKLOAD_END, WORKLOAD_REPEATS_END = 0.8, 0.5  # the other stages then share what is left
ONE_PROBLEM_SHARE, MIN_FOR_ONE_PROBLEM_S = 1 / 3, 10.0  # a workload's problem is given up after that
LARGE_SHAPE_SHARE = 1 / 20
# What one wave of refinement times.
WAVE_BOUNDARIES, WAVE_CLOSE_CALLS, WAVE_RANDOM = 40, 8, 8
WAVE_CONTESTED, CANDIDATES = 16, 160  # for each op and dtype that has axes beyond n and batch
MAX_SHAPES = {CUDA: 20_000, CPU: 600}


def _alternate(streams: Iterable[Iterable[Problem]]) -> Iterator[Problem]:
    return (problem for group in zip_longest(*streams) for problem in group if problem)


class Planner:
    def __init__(
        self, schedule: Schedule, announce: Callable[[str], None], workload: Sequence[WorkloadItem] = ()
    ) -> None:
        plan, machine = schedule.plan, schedule.machine
        self._plan, self._announce, self._workload = plan, announce, workload
        self._schedule, self._progress, self._pool = schedule, schedule.progress, schedule.pool
        self._grid = Grid(plan)
        self._specs = {
            op: {
                name: spec
                for name, spec in plan.routes_for(op).items()
                if spec.label not in machine.unavailable
            }
            for op in plan.ops
        }
        self._plugged = [s for own in self._specs.values() for s in own.values() if not s.is_own]
        self._on_gpu = plan.device == CUDA
        self._history = PINNED if self._on_gpu else "fresh"
        self._also_slow: dict[str, set[str]] = {}  # by op
        self._candidates: dict[tuple[str, str], list[Problem]] = defaultdict(list)
        self._coarse_end, self._refine_end = (
            (WIDE_COARSE_END, WIDE_REFINE_END) if plan.is_wide else (COARSE_END, REFINE_END)
        )
        if plan.is_short:
            self._refine_end = SHORT_REFINE_END

    def run(self) -> None:
        with closing(self._pool):
            self._stages()
            self._pool.settle()

    def _stages(self) -> None:
        if self._workload:
            self._time_workload()
        if self._plan.histories:
            self._grid_under_histories()
            return
        if self._on_gpu and self._runs_magma():
            if self._plugged or not self._plan.is_short:
                self._named_histories()
            self._pinned_sentinels()
        elif self._on_gpu and self._plugged:  # only a timing can show whether a plug-in feels the state
            self._pinned_sentinels()
            if self._also_slow:
                self._named_histories()
        self._announce("coarse grid")
        self._coarse_grid()
        self._refine()
        self._announce("shapes for scoring")
        self._pool.settle()
        if not self._plan.is_short:
            self._pool.end_processes()
        self._time_each(self._scoring_shapes(), 1.0, use=SCORE)

    def _coarse_grid(self) -> None:
        plan, (first, *finer) = self._plan, self._grid.levels()
        # The portable default knows nothing of a plug-in, and shapes that were asked for are all due.
        is_own_grid = not (self._plugged or plan.sizes or plan.batches or plan.nrhs)
        lacks_time = self._on_gpu and plan.search == "small" and is_own_grid
        near_cliffs = (side.problem for side in self._schedule.machine.cliff_sides)
        self._time_each(filter(self._grid.holds, near_cliffs), self._coarse_end)
        if not lacks_time:
            self._time_each(first, 1.0)
        self._time_large_shapes()
        self._time_each(self._within_plug_ins(first), self._coarse_end)
        dense = [problem for problem in self._grid.dense() if self._also_slow.get(problem.op)]
        rest = [*finer[0], *self._grid.longest(), *dense, *chain(*finer[1:])]
        self._time_each(self._least_sure_first(first, rest) if lacks_time else rest, self._coarse_end)

    def _time_large_shapes(self) -> None:
        """One call of stock may take seconds here, so a shape is given up if it takes too long."""
        at_most_s = max(LARGE_SHAPE_SHARE * self._schedule.length_s, MIN_FOR_ONE_PROBLEM_S)
        for problem in filter(self._is_new, self._grid.large()):
            if not self._time(problem, self._history, at_most_s=at_most_s, until=self._coarse_end):
                return

    def _least_sure_first(self, *levels: Sequence[Problem]) -> Iterator[Problem]:
        portable = portable_default().entries
        streams = (
            doubt.least_sure_first(
                portable.get(pair), *([p for p in each if p.op_and_dtype == pair] for each in levels)
            )
            for pair in self._grid.ops_and_dtypes
        )
        return _alternate(streams)

    def _runs_magma(self) -> bool:
        """No other library has been seen to feel the state."""
        named = (spec.must_run for specs in self._specs.values() for spec in specs.values())
        traced = (library for trace in self._schedule.machine.traces for library in trace.libraries)
        return MAGMA in (*named, *traced)

    def _within_plug_ins(self, problems: Sequence[Problem]) -> list[Problem]:
        """A plug-in may take only sizes that lie between those of the grid."""
        return [
            p for spec in self._plugged for p in self._grid.nearest_for(spec, problems) if self._grid.holds(p)
        ]

    def _plug_ins_sentinels(self, history: str) -> None:
        """After the preferences, since a plug-in may move the state."""
        for spec in self._plugged:
            for problem in self._grid.nearest_for(spec, self._grid.sentinels()):
                self._time(problem, history, SENTINEL, [spec.name])

    def _time(
        self,
        problem: Problem,
        history: str,
        use: str = FIT,
        only: Iterable[str] | None = None,
        at_most_s: float = math.inf,
        until: float = 1.0,
    ) -> bool:
        """False if the stage that ends at `until` has no time left."""
        specs = self._specs[problem.op]
        routes = tuple(
            name
            for name in dict.fromkeys(only or specs)
            if name in specs and specs[name].is_worth_timing(problem)
        )
        if not routes:
            return True
        also_slow = tuple(
            name for name in routes if use == SENTINEL or name in self._also_slow.get(problem.op, ())
        )
        return self._schedule.submit(Job(problem, routes, history, 0, use, also_slow), until, at_most_s)

    def _asked(self, problem: Problem) -> int:
        return self._progress.asked[problem, self._history, FIT]

    def _is_new(self, problem: Problem) -> bool:
        return not self._asked(problem)

    def _time_each(self, problems: Iterable[Problem], until: float, use: str = FIT) -> None:
        for problem in filter(self._is_new, problems):
            if not self._time(problem, self._history, use, until=until):
                return

    def _time_workload(self) -> None:
        """Each problem by its likely share of the program's time, then twice more by its measured share."""
        self._announce("the workload")
        self._also_slow = {op: self._declared_to_feel(op) for op in self._plan.ops}
        calls: Counter[Problem] = Counter()
        at_most_s = max(ONE_PROBLEM_SHARE * self._schedule.length_s, MIN_FOR_ONE_PROBLEM_S)
        for item in sorted(self._workload, key=lambda item: -item.likely_us):
            problem = item.problem
            is_too_slow = not self._on_gpu and cpu_seconds(problem) > at_most_s / 4  # it is sized for a GPU
            if (
                problem.op_and_dtype in self._grid.ops_and_dtypes
                and fits_in_limit(problem)
                and not is_too_slow
            ):
                calls[problem] += item.calls
        for problem in calls:
            self._time(problem, self._history, at_most_s=at_most_s, until=WORKLOAD_END)
        self._pool.settle()

        def spent(problem: Problem) -> float:
            times = self._progress.shapes[problem].times.values()
            return calls[problem] * min((own.get(STOCK, 0) for own in times), default=0)

        for problem in sorted(calls.keys() & self._progress.shapes.keys(), key=lambda p: (-spent(p), p)) * 2:
            self._time(problem, self._history, at_most_s=at_most_s, until=WORKLOAD_REPEATS_END)
        self._pool.settle()
        later = (cell for cell in self._progress.earlier if cell.use != FIT or cell.problem not in calls)
        self._schedule.start_at(later)
        self._also_slow = {}

    def _named_histories(self) -> None:
        queue, spare = list(DEFAULT_HISTORIES), list(MORE_HANDLES)
        begun = {cell.history for cell in self._progress.sentinels}
        while queue and (queue[0] in begun or self._schedule.is_before(HISTORIES_END)):
            history = queue.pop(0)
            self._announce(f"history {history}")
            for problem in self._grid.sentinels():
                if not self._plan.is_wide or problem.dtype == self._plan.dtypes[0]:
                    self._time(problem, history, SENTINEL, PREFERENCES)
            self._plug_ins_sentinels(history)
            self._pool.settle()
            found = any(c.state == SLOW and handles_in(c.history) for c in self._progress.sentinels)
            if not queue and not found and spare:
                queue.append(spare.pop(0))

    def _declared_to_feel(self, op: str) -> set[str]:
        return {name for name, spec in self._specs[op].items() if spec.feels_state}

    def _pinned_sentinels(self) -> None:
        """Find whether this machine has the effect, and which routes must be timed in both states."""
        self._announce("pinned states")
        for _ in range(3 if self._plan.search == "full" and not self._plan.is_wide else 1):
            for problem in self._grid.sentinels():
                self._time(problem, PINNED, SENTINEL)
        self._plug_ins_sentinels(PINNED)
        self._pool.settle()
        for op in self._plan.ops:
            if felt := Sentinels(
                cell for cell in self._progress.sentinels if cell.problem.op == op
            ).routes_that_feel():
                self._also_slow[op] = felt | self._declared_to_feel(op)

    def _draws(self, pair: tuple[str, str], use: str) -> Iterator[Problem]:
        recorded = self._pool.first.recorded(use)
        if recorded is None:
            return filter(self._is_new, self._grid.draws(*pair, use))
        return (p for p in recorded if p.op_and_dtype == pair and self._grid.holds(p) and self._is_new(p))

    def _refine(self) -> None:
        self._announce("boundaries and close calls")
        for problem in self._progress.unmet(FIT):  # so that what follows takes new rounds
            self._time(problem, self._history, until=-math.inf)
        self._pool.settle()
        draws = {pair: self._draws(pair, FIT) for pair in self._grid.ops_and_dtypes}
        at_random = _alternate(draws.values())
        while (
            self._schedule.is_before(self._refine_end)
            and len(self._progress.shapes) < MAX_SHAPES[self._plan.device]
        ):
            fresh = _alternate((self._boundaries(), *(self._contested(*item) for item in draws.items())))
            # With little time, a new shape tells more than a second timing of an old one.
            both = (fresh, self._repeats()) if self._plan.is_short else (self._repeats(), fresh)
            wave = [*chain(*both), *islice(at_random, WAVE_RANDOM)]
            if not wave:
                return
            for problem in dict.fromkeys(wave):
                self._time(problem, self._history, until=self._refine_end)
            self._pool.settle()
        # What the last wave turned up must not stay unconfirmed for want of a second.
        for problem in self._repeats(close_calls=0):
            self._time(problem, self._history, until=(1 + 3 * self._refine_end) / 4)

    def _by_op(self) -> Iterator[tuple[str, list[timings.Shape], refine.Contests]]:
        for op, specs in self._specs.items():
            yield (
                op,
                [s for p, s in self._progress.shapes.items() if p.op == op],
                every_contest(op, specs),
            )

    def _contested(self, pair: tuple[str, str], draws: Iterator[Problem]) -> list[Problem]:
        op = pair[0]
        if not OPS[op].axes:
            return []
        kept, new = self._candidates[pair], list(islice(draws, CANDIDATES // 2))
        ranked = refine.contested(
            [*filter(self._is_new, kept), *new],
            [shape for problem, shape in self._progress.shapes.items() if problem.op_and_dtype == pair],
            every_contest(op, self._specs[op]),
        )
        # The least worthy make room for new draws. A recording has only what was worth timing.
        replayed = self._pool.first.recorded(FIT) is not None
        self._candidates[pair] = ranked[WAVE_CONTESTED : None if replayed else CANDIDATES // 2]
        return ranked[:WAVE_CONTESTED]

    def _repeats(self, close_calls: int = WAVE_CLOSE_CALLS) -> list[Problem]:
        problems = []
        for _, shapes, contests in self._by_op():
            # A shape whose last round brought nothing is not asked for again.
            shapes = [
                shape
                for shape in shapes
                if self._asked(shape.problem)
                <= min(self._progress.timed_rounds(shape.problem), MAX_TRIES - 1)
            ]
            chosen = refine.unconfirmed_flips(shapes, contests)
            chosen += refine.disturbed(shapes)[: 2 * close_calls] if self._schedule.is_calm else []
            chosen += refine.close_calls(shapes, contests)[:close_calls]
            problems += [shape.problem for shape in chosen]
        return problems

    def _boundaries(self) -> list[Problem]:
        recorded = self._pool.first.recorded(FIT)
        worth: dict[Problem, float] = {}
        for op, shapes, contests in self._by_op():
            if not OPS[op].axes:
                worth |= refine.boundary_shapes(shapes, contests, self._specs[op])
        offered = (p for p in worth if self._grid.holds(p) and (recorded is None or p in recorded))
        return sorted(filter(self._is_new, offered), key=lambda p: (-worth[p], p))[:WAVE_BOUNDARIES]

    def _scoring_shapes(self) -> Iterator[Problem]:
        """Random shapes that the fit has not seen, inside the range that the tables will cover."""
        streams = []
        for pair in self._grid.ops_and_dtypes:
            if measured := [problem for problem in self._progress.shapes if problem.op_and_dtype == pair]:
                streams.append(
                    islice(filter(Range.of(measured).__contains__, self._draws(pair, SCORE)), SCORED_SHAPES)
                )
        return _alternate(streams)

    def _grid_under_histories(self) -> None:
        """The same shapes under each history as it is. Direct routes would spoil one, so they go apart."""
        names = list(dict.fromkeys(name for specs in self._specs.values() for name in specs))
        direct = [name for name in names if name not in PREFERENCES] if self._on_gpu else []
        # Plug-ins follow the preferences in the same process.
        groups = [
            PREFERENCES,
            *[(STOCK, *(spec.name for spec in self._plugged))] * bool(self._plugged),
        ]
        turns = list(product(self._plan.histories, groups if self._on_gpu else [tuple(names)]))
        turns += [(PINNED, (STOCK, *direct))] if direct else []
        self._also_slow = {op: self._declared_to_feel(op) for op in self._plan.ops}
        dense = self._grid.dense() if self._on_gpu else []
        first, *finer = self._grid.levels()
        # The dense shapes come twice, since only a repeated timing can confirm that the state matters.
        early = dict.fromkeys([*first, *self._within_plug_ins(first), *finer[0], *dense])
        problems = [*early, *dense, *(problem for problem in chain(*finer[1:]) if problem not in early)]
        for number, (history, routes) in enumerate(turns, start=1):
            self._announce(f"grid under {history}")
            for problem in self._grid.sentinels() if self._on_gpu else ():
                self._time(problem, history, SENTINEL, routes)
            # The first turn settles the shapes, and leaves the others some slack to finish them.
            until = (0.9 if number == 1 < len(turns) else number) / len(turns)
            for done, problem in enumerate(problems):
                if not self._time(problem, history, FIT, routes, until=until if done >= len(first) else 1.0):
                    problems = problems[:done]
                    break
