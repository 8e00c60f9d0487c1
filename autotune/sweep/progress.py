"""What a sweep has asked for and what it has got, so that one which resumes does nothing twice."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from autotune.analysis import timings
from autotune.core import privacy
from autotune.core.measurements import FIT, PINNED, SENTINEL, TIMED, UNUSABLE, Cell, Measurements
from autotune.core.names import SLOW
from autotune.core.problem import Problem
from autotune.plan.job import Job
from autotune.storage import measurements_file

MAX_CELLS = 300_000  # so that the file stays within what can be read

_Key = tuple[Problem, str, str]  # with the job's history, and the use


def _key(cell: Cell) -> _Key:
    return cell.problem, PINNED if cell.pinned else cell.history, cell.use


class Progress:
    """It keeps the run's file too: each cell goes there as it comes, and none twice."""

    def __init__(self, path: Path, header: Measurements, earlier: Sequence[Cell] | None = None) -> None:
        """`earlier` has the cells to keep, where the file is there already."""
        start = measurements_file.create if earlier is None else measurements_file.make_appendable
        self.earlier = earlier = tuple(map(privacy.public_cell, earlier or ()))
        header = privacy.public_run(header)
        start(path, replace(header, cells=earlier))
        self._path, self._header, self._cells = path, header, list(earlier)
        self.sentinels: list[Cell] = []
        self.shapes: dict[Problem, timings.Shape] = {}
        self.asked: Counter[_Key] = Counter()  # this attempt's jobs, and the earlier ones that it has met
        self._fit_cells: dict[Problem, list[Cell]] = defaultdict(list)
        self._identities: set[object] = set()
        self._next_round: Counter[tuple[Problem, str]] = Counter()
        self._unmet: dict[_Key, dict[int, list[Cell]]] = defaultdict(dict)  # earlier jobs, by round
        for cell in earlier:
            self._unmet[_key(cell)].setdefault(cell.round, []).append(cell)
        self._note(earlier)

    def __len__(self) -> int:
        return len(self._identities)

    @property
    def run(self) -> Measurements:
        return replace(self._header, cells=tuple(self._cells))

    @property
    def spent_s(self) -> float:
        """Of the budget, by earlier attempts. A file from before version 4 has only each cell's share."""
        return max([sum(c.seconds for c in self.earlier if not c.at_s), *(c.at_s or 0 for c in self.earlier)])

    def add(self, cells: Iterable[Cell]) -> list[Cell]:
        """Returns those that were not here yet."""
        new = [privacy.public_cell(cell) for cell in cells if cell.identity not in self._identities]
        measurements_file.append(self._path, new)
        self._cells += new
        self._note(new)
        return new

    def _note(self, new: Sequence[Cell]) -> None:
        for cell in new:
            self._identities.add(cell.identity)
            where = _key(cell)[:2]
            self._next_round[where] = max(self._next_round[where], cell.round + 1)
            if cell.use == SENTINEL:
                self.sentinels.append(cell)
            elif cell.use == FIT:
                self._fit_cells[cell.problem].append(cell)
        for problem in dict.fromkeys(cell.problem for cell in new if cell.use == FIT):
            self.shapes[problem] = timings.combine(self._fit_cells[problem])

    def timed_rounds(self, problem: Problem) -> int:
        return len({cell.round for cell in self._fit_cells[problem] if cell.status in TIMED})

    def unmet(self, use: str) -> list[Problem]:
        """Once for each earlier job that this attempt has not come across."""
        return [key[0] for key, rounds in self._unmet.items() if key[2] == use for _ in rounds]

    def meet(self, job: Job) -> list[Job] | None:
        """What is left to do of an earlier job like this one, or None if there was none."""
        key = job.problem, job.history, job.use
        rounds = self._unmet.get(key, {})
        round = next((r for r, cells in rounds.items() if {c.route for c in cells} <= set(job.routes)), None)
        if round is None:
            return None
        cells = rounds.pop(round)
        self.asked[key] += 1
        routes = tuple(r for r in job.routes if not any(c.route == r and c.status in UNUSABLE for c in cells))
        lacking = set(routes) - {cell.route for cell in cells}
        # A whole job may lack slow cells too, but only the last one can have been cut short.
        if job.history == PINNED and cells[-1] is self.earlier[-1]:
            lacking |= set(routes) & set(job.also_slow) - {c.route for c in cells if c.state == SLOW}
        # The recorded routes run too, as rivals. `add` passes their cells over.
        return [replace(job, routes=routes, round=round)] if lacking else []

    def number(self, job: Job) -> Job:
        """The job, as a new round."""
        self.asked[job.problem, job.history, job.use] += 1
        self._next_round[job.problem, job.history] += 1
        return replace(job, round=self._next_round[job.problem, job.history] - 1)
