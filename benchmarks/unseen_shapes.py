"""Judge a sweep's tables on new random shapes, each timed twice, in two new processes.

python benchmarks/unseen_shapes.py RUN --out DIR [--gpu N] [--shapes 100]
"""

from __future__ import annotations

import argparse
import time
from contextlib import closing
from dataclasses import replace
from itertools import islice
from pathlib import Path

from autotune import load_table
from autotune.analysis import scoring
from autotune.analysis.timings import shapes_of
from autotune.core.measurements import FIT, PINNED, SCORE, Measurements
from autotune.core.names import SLOW, TABLE_KINDS
from autotune.plan.grid import Grid
from autotune.plan.job import Job
from autotune.plan.plan import Plan
from autotune.runners.live import LiveRunner
from autotune.runners.replay import recorded_choices
from autotune.storage import measurements_file

ROUNDS = 2
DEADLINE_S = 3600.0


def time_new_shapes(run: Measurements, gpu: int, count: int, path: Path) -> None:
    plan = Plan(**recorded_choices(run), gpu=gpu)
    grid, seen = Grid(plan), {cell.problem for cell in run.cells}
    problems = [
        problem
        for kind in grid.ops_and_dtypes
        for problem in islice((p for p in grid.draws(*kind, "unseen") if p not in seen), count)
    ]
    history = PINNED if any(cell.pinned for cell in run.cells) else "fresh"
    feeling = tuple({cell.route for cell in run.cells if cell.use == FIT and cell.state == SLOW})
    with closing(LiveRunner(plan, time.monotonic(), 1 + ROUNDS)) as runner:
        machine = replace(runner.survey(DEADLINE_S), command="python benchmarks/unseen_shapes.py")
        measurements_file.create(path, Measurements((machine,), plan=plan.record, seed=plan.seed))
        for round in range(ROUNDS):
            runner.end_process()
            for problem in problems:
                routes = tuple(
                    name
                    for name, spec in plan.routes_for(problem.op).items()
                    if spec.label not in machine.unavailable and spec.is_worth_timing(problem)
                )
                job = Job(problem, routes, history, round, SCORE, feeling)
                measurements_file.append(path, runner.run(job, DEADLINE_S))


def print_figures(folder: Path, timed: Measurements) -> None:
    """The table and the noise floor are judged by the same, second, timing."""
    both, second = shapes_of(timed.cells), shapes_of(cell for cell in timed.cells if cell.round == 1)
    for kind in TABLE_KINDS:
        for (op, dtype), entry in load_table(folder / f"{kind}.json").entries.items():
            own = [
                [s for s in shapes if (s.problem.op, s.problem.dtype) == (op, dtype)]
                for shapes in (both, second)
            ]
            floor = scoring.by_state(scoring.second_opinion(own[0], entry.routes))
            outcomes = scoring.judge(scoring.follow(entry), own[1], entry.routes, entry.baseline)
            for state, figures in scoring.by_state(outcomes).items():
                noise = {name: floor[state][name] for name in ("regret", "p95")}
                print(kind, op, dtype, state, figures, "noise floor", noise)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("--out", type=Path, required=True, help="a new folder, or timings that exist")
    parser.add_argument("--gpu", type=int, default=0)
    parser.add_argument("--shapes", type=int, default=100, help="for each op and dtype")
    arguments = parser.parse_args()
    path = arguments.out if arguments.out.is_file() else arguments.out / measurements_file.NAME
    if not path.exists():
        time_new_shapes(measurements_file.read(arguments.run), arguments.gpu, arguments.shapes, path)
    print_figures(arguments.run, measurements_file.read(path))


if __name__ == "__main__":
    main()
