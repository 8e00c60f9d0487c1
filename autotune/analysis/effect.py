"""What the sentinel timings say about the handle effect. The planner and the report both ask."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from statistics import median

from autotune.analysis.timings import ignores_state
from autotune.core.measurements import SENTINEL, TIMED, Cell
from autotune.core.names import CUSOLVER, FAST, MAGMA, SLOW
from autotune.core.problem import Problem

FELT = 1.10  # slow over fast, from which a route counts as feeling the state
UNEXPLAINED = 1.15  # between two histories that left the same state


class Sentinels:
    """The sentinel cells of one machine."""

    def __init__(self, cells: Iterable[Cell]) -> None:
        self.cells = [cell for cell in cells if cell.use == SENTINEL and cell.status in TIMED]
        self.problems = sorted({cell.problem for cell in self.cells})
        self._times: dict[tuple[Problem, str, str], list[float]] = defaultdict(list)
        for cell in self.cells:
            self._times[cell.problem, cell.route, cell.history].append(median(cell.samples))

    def time(self, problem: Problem, route: str, history: str) -> float | None:
        times = self._times.get((problem, route, history))
        return median(times) if times else None

    def slowdowns(self) -> dict[str, dict[Problem, float]]:
        """For each route and sentinel, pinned slow over pinned fast, both timed in one process."""
        ratios: dict[str, dict[Problem, float]] = defaultdict(dict)
        for problem, route in sorted({(cell.problem, cell.route) for cell in self.cells}):
            fast, slow = (self.time(problem, route, f"pinned:{state}") for state in (FAST, SLOW))
            if fast and slow:
                ratios[route][problem] = slow / fast
        return dict(ratios)

    def routes_that_feel(self) -> set[str]:
        return {route for route, ratios in self.slowdowns().items() if max(ratios.values()) >= FELT}

    def wrongly_declared(self) -> set[str]:
        """Routes that feel the state although their declaration says that they do not."""
        return {route for route in self.routes_that_feel() if ignores_state(self.problems[0].op, route)}

    def against_pinned(self) -> dict[tuple[str, Problem], float]:
        """MAGMA's time under each named history, over its time pinned to the state that history left.

        Processes differ in speed, so each time is first divided by its own process's cuSOLVER time.
        """
        ratios = {}
        for cell in self.cells:
            if cell.route != MAGMA or cell.pinned:
                continue
            pinned = f"pinned:{cell.state}"
            own, reference = (self.time(cell.problem, MAGMA, name) for name in (cell.history, pinned))
            own_pace, pace = (self.time(cell.problem, CUSOLVER, name) for name in (cell.history, pinned))
            if own and reference:
                ratios[cell.history, cell.problem] = (
                    own / reference * (pace / own_pace if pace and own_pace else 1)
                )
        return ratios

    def unexplained(self) -> dict[tuple[str, Problem], float]:
        return {
            key: ratio for key, ratio in self.against_pinned().items() if max(ratio, 1 / ratio) > UNEXPLAINED
        }
