"""Spends a budget: a workload, histories, the coarse grid, the boundaries, and shapes for scoring."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, islice, product, zip_longest

from autotune import catalog, timings
from autotune.effect import Sentinels
from autotune.measurements import FIT, PINNED, SCORE, SENTINEL, Cell, Machine
from autotune.problem import SLOW, STOCK, Problem
from autotune.sweep import refine
from autotune.sweep.grid import Grid
from autotune.sweep.plan import Plan, fits_in_limit
from autotune.sweep.runner import Job, Runner
from autotune.table import Range
from autotune.workload import Demand

# In order of need, since a short budget gets through only the first few.
HISTORIES = (
    "fresh",
    "handles:3",
    "used",
    "created",
    "destroyed",
    "threads",
    "allocated",
    "handles:2",
    "handles:16",
)
MORE_HANDLES = ("handles:5", "handles:8", "handles:12", "handles:20")  # until one leaves the slow state
SCORED_SHAPES = 100  # for each op and dtype
# Shares of the time left after the survey at which each stage must end.
HISTORIES_END, COARSE_END, REFINE_END = 0.15, 0.68, 0.87
WIDE_COARSE_END, WIDE_REFINE_END = 0.5, 0.77  # a wide plan has more to score, and gains more by refining
WORKLOAD_END, WORKLOAD_REPEATS_END = 0.8, 0.5  # the other stages then share what is left
ONE_PROBLEM_SHARE, LEAST_FOR_ONE_PROBLEM_S = 1 / 3, 10.0  # a workload's problem is given up after that
# What one wave of refinement times.
WAVE_BOUNDARIES, WAVE_CLOSE_CALLS, WAVE_RANDOM = 40, 8, 8
WAVE_CONTESTED, CANDIDATES = 16, 160  # for each op and dtype that has nrhs or a factor
MOST_SHAPES = {catalog.CUDA: 20_000, catalog.CPU: 600}


def expected_workers(plan: Plan) -> int:
    """How many processes a sweep will want: one each to survey, fit and score, and one a history."""
    if plan.histories:
        return 2 + len(plan.histories) + bool(plan.workload)
    return 3 + (len(HISTORIES) + bool(plan.workload) if plan.device == catalog.CUDA else 0)


def _alternate(streams: Iterable[Iterable[Problem]]) -> Iterator[Problem]:
    return (problem for group in zip_longest(*streams) for problem in group if problem)


def _cpu_seconds(problem: Problem) -> float:
    """Roughly, to check and time it on one core. Workloads are sized for a GPU."""
    return problem.largest_input * (problem.n + 600) / 1e9


class Planner:
    def __init__(
        self,
        plan: Plan,
        runner: Runner,
        machine: Machine,
        record: Callable[[list[Cell]], None],
        announce: Callable[[str], None],
        workload: Sequence[Demand] = (),
    ) -> None:
        self._workload = workload
        self._plan, self._runner, self._record, self._announce = plan, runner, record, announce
        self._grid = Grid(plan)
        self._specs = {
            op: {
                name: spec
                for name, spec in plan.routes_for(op).items()
                if spec.label not in machine.unavailable
            }
            for op in plan.ops
        }
        self._plugged = [
            s for own in self._specs.values() for s in own.values() if s.library == catalog.PLUGGED
        ]
        self._on_gpu = plan.device == catalog.CUDA
        self._history = PINNED if self._on_gpu else "fresh"
        self._also_slow: dict[str, set[str]] = {}  # by op
        self._candidates: dict[tuple[str, str], list[Problem]] = defaultdict(list)
        self._sentinel_cells: list[Cell] = []
        self._cells: dict[Problem, list[Cell]] = defaultdict(list)
        self._shapes: dict[Problem, timings.Shape] = {}
        self._rounds: dict[tuple[Problem, str, str], int] = defaultdict(int)
        self._start, self._end = runner.elapsed(), plan.budget_s - plan.fit_reserve_s
        self._coarse_end, self._refine_end = (
            (WIDE_COARSE_END, WIDE_REFINE_END) if plan.is_wide else (COARSE_END, REFINE_END)
        )

    def run(self) -> None:
        if self._workload:
            self._time_workload()
        if self._plan.histories:
            self._grid_under_histories()
            return
        if self._on_gpu:
            self._named_histories()
            self._pinned_sentinels()
        self._announce("coarse grid")
        first, *finer = self._grid.levels()
        self._time_each(first, 1.0)
        self._time_each(self._within_plug_ins(first), self._coarse_end)
        dense = [problem for problem in self._grid.dense() if self._also_slow.get(problem.op)]
        self._time_each(chain(finer[0], self._grid.longest(), dense, *finer[1:]), self._coarse_end)
        self._refine()
        self._announce("shapes for scoring")
        self._runner.end_process()
        self._time_each(self._scoring_shapes(), 1.0, use=SCORE)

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

    def _before(self, share: float) -> bool:
        return self._runner.elapsed() < self._start + share * (self._end - self._start)

    def _time(
        self,
        problem: Problem,
        history: str,
        use: str = FIT,
        only: Iterable[str] | None = None,
        at_most_s: float = math.inf,
    ) -> None:
        specs = self._specs[problem.op]
        routes = tuple(
            name
            for name in dict.fromkeys(only or specs)
            if name in specs and specs[name].is_worth_timing(problem)
        )
        if not routes:
            return
        also_slow = tuple(
            name for name in routes if use == SENTINEL or name in self._also_slow.get(problem.op, ())
        )
        job = Job(problem, routes, history, self._rounds[problem, history, use], use, also_slow)
        self._rounds[problem, history, use] += 1
        cells = self._runner.run(job, min(self._end, self._runner.elapsed() + at_most_s))
        self._record(cells)
        if use == SENTINEL:
            self._sentinel_cells += cells
        elif use == FIT and cells:
            self._cells[problem] += cells
            self._shapes[problem] = timings.combine(self._cells[problem])

    def _is_new(self, problem: Problem) -> bool:
        return not self._rounds.get((problem, self._history, FIT))

    def _time_each(self, problems: Iterable[Problem], until: float, use: str = FIT) -> None:
        for problem in problems:
            if not self._before(until):
                return
            if self._is_new(problem):
                self._time(problem, self._history, use)

    def _time_workload(self) -> None:
        """Each problem by its likely share of the program's time, then twice more by its measured share."""
        self._announce("the workload")
        self._also_slow = {op: self._declared_to_feel(op) for op in self._plan.ops}
        calls: Counter[Problem] = Counter()
        at_most_s = max(ONE_PROBLEM_SHARE * (self._end - self._start), LEAST_FOR_ONE_PROBLEM_S)
        for demand in sorted(self._workload, key=lambda demand: -demand.likely_us):
            problem = demand.problem
            hopeless = not self._on_gpu and _cpu_seconds(problem) > at_most_s / 4
            if problem.kind in self._grid.kinds and fits_in_limit(problem) and not hopeless:
                calls[problem] += demand.calls
        for problem in calls:
            if self._before(WORKLOAD_END):
                self._time(problem, self._history, at_most_s=at_most_s)

        def spent(problem: Problem) -> float:
            times = self._shapes[problem].times.values()
            return calls[problem] * min((own.get(STOCK, 0) for own in times), default=0)

        for problem in sorted(calls.keys() & self._shapes.keys(), key=lambda p: (-spent(p), p)) * 2:
            if self._before(WORKLOAD_REPEATS_END):
                self._time(problem, self._history, at_most_s=at_most_s)
        self._also_slow, self._start = {}, self._runner.elapsed()

    def _named_histories(self) -> None:
        queue, spare = list(HISTORIES), list(MORE_HANDLES)
        while queue and self._before(HISTORIES_END):
            history = queue.pop(0)
            self._announce(f"history {history}")
            for problem in self._grid.sentinels():
                if not self._plan.is_wide or problem.dtype == self._plan.dtypes[0]:
                    self._time(problem, history, SENTINEL, catalog.PREFERENCES)
            self._plug_ins_sentinels(history)
            found = any(c.state == SLOW and c.history.startswith("handles:") for c in self._sentinel_cells)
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
        for op in self._plan.ops:
            if felt := Sentinels(
                cell for cell in self._sentinel_cells if cell.problem.op == op
            ).routes_that_feel():
                self._also_slow[op] = felt | self._declared_to_feel(op)

    def _draws(self, kind: tuple[str, str], use: str) -> Iterator[Problem]:
        recorded = self._runner.recorded(use)
        if recorded is None:
            return filter(self._is_new, self._grid.draws(*kind, use))
        return (p for p in recorded if p.kind == kind and self._grid.holds(p) and self._is_new(p))

    def _refine(self) -> None:
        self._announce("boundaries and close calls")
        draws = {kind: self._draws(kind, FIT) for kind in self._grid.kinds}
        at_random = _alternate(draws.values())
        while self._before(self._refine_end) and len(self._shapes) < MOST_SHAPES[self._plan.device]:
            fresh = _alternate((self._boundaries(), *(self._contested(*item) for item in draws.items())))
            wave = [*self._repeats(), *fresh, *islice(at_random, WAVE_RANDOM)]
            if not wave:
                return
            for problem in dict.fromkeys(wave):
                if self._before(self._refine_end):
                    self._time(problem, self._history)
        # What the last wave turned up must not stay unconfirmed for want of a second.
        for problem in self._repeats(close_calls=0):
            if self._before((1 + 3 * self._refine_end) / 4):
                self._time(problem, self._history)

    def _by_op(self) -> Iterator[tuple[str, list[timings.Shape], refine.Contests]]:
        for op, specs in self._specs.items():
            yield op, [s for p, s in self._shapes.items() if p.op == op], catalog.rivalries(op, specs)

    def _contested(self, kind: tuple[str, str], draws: Iterator[Problem]) -> list[Problem]:
        op = kind[0]
        if not catalog.OPS[op].has_variants:
            return []
        kept, new = self._candidates[kind], list(islice(draws, CANDIDATES // 2))
        ranked = refine.contested(
            [*filter(self._is_new, kept), *new],
            [shape for problem, shape in self._shapes.items() if problem.kind == kind],
            catalog.rivalries(op, self._specs[op]),
        )
        # The least worthy make room for new draws. A recording has only what was worth timing.
        replayed = self._runner.recorded(FIT) is not None
        self._candidates[kind] = ranked[WAVE_CONTESTED : None if replayed else CANDIDATES // 2]
        return ranked[:WAVE_CONTESTED]

    def _repeats(self, close_calls: int = WAVE_CLOSE_CALLS) -> list[Problem]:
        problems = []
        for _, shapes, contests in self._by_op():
            # A shape whose last round brought nothing is not asked for again.
            shapes = [s for s in shapes if self._rounds[s.problem, self._history, FIT] <= len(s.rounds)]
            chosen = (
                refine.unconfirmed_flips(shapes, contests)
                + refine.close_calls(shapes, contests)[:close_calls]
            )
            problems += [shape.problem for shape in chosen]
        return problems

    def _boundaries(self) -> list[Problem]:
        recorded = self._runner.recorded(FIT)
        worth: dict[Problem, float] = {}
        for op, shapes, contests in self._by_op():
            if not catalog.OPS[op].has_variants:
                worth |= refine.boundary_shapes(shapes, contests, self._specs[op])
        offered = (p for p in worth if self._grid.holds(p) and (recorded is None or p in recorded))
        return sorted(filter(self._is_new, offered), key=lambda p: (-worth[p], p))[:WAVE_BOUNDARIES]

    def _scoring_shapes(self) -> Iterator[Problem]:
        """Random shapes that the fit has not seen, inside the range that the tables will cover."""
        streams = []
        for kind in self._grid.kinds:
            if measured := [problem for problem in self._shapes if problem.kind == kind]:
                streams.append(
                    islice(filter(Range.of(measured).__contains__, self._draws(kind, SCORE)), SCORED_SHAPES)
                )
        return _alternate(streams)

    def _grid_under_histories(self) -> None:
        """The same shapes under each history as it is. Direct routes would spoil one, so they go apart."""
        names = list(dict.fromkeys(name for specs in self._specs.values() for name in specs))
        direct = [name for name in names if name not in catalog.PREFERENCES] if self._on_gpu else []
        # Plug-ins follow the preferences in the same process.
        groups = [
            catalog.PREFERENCES,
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
                if not self._before(until if done >= len(first) else 1.0):
                    problems = problems[:done]
                    break
                self._time(problem, history, FIT, routes)
