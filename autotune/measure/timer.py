"""Wall-clock timing of several routes, taking turns."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import median

from autotune.measure.stopping import StoppingRule

SHORT_US = 1000.0
BURST = 4


@dataclass(frozen=True)
class Timer:
    wait: Callable[[], None]  # for the device
    clock: Callable[[], float] = time.perf_counter

    def _once(self, call: Callable[[], object]) -> float:
        start = self.clock()
        call()
        self.wait()
        return round((self.clock() - start) * 1e6, 2)

    def turn(self, call: Callable[[], object]) -> list[float]:
        self.wait()
        first = self._once(call)
        # A short call pays for the caches that the route before it emptied, so its first run is a warm-up.
        return [first] if first >= SHORT_US else [self._once(call) for _ in range(BURST)]

    def race(
        self, routes: Sequence[str], select: Callable[[str], Callable[[], object]], rule: StoppingRule
    ) -> dict[str, str]:
        """Time `routes` until `rule` has a status for each. `select` readies a route, outside the clock."""
        statuses: dict[str, str] = {}
        waiting = list(routes)
        while waiting:
            for route in waiting:
                rule.add(route, self.turn(select(route)))
            statuses |= {route: status for route in waiting if (status := rule.verdict(route))}
            waiting = [route for route in reversed(waiting) if route not in statuses]
        return statuses

    def medians(
        self, names: Sequence[str], select: Callable[[str], Callable[[], object]]
    ) -> dict[str, float]:
        """A race in which none is dropped."""
        rule = StoppingRule([])
        self.race(names, select, rule)
        return {name: median(samples) for name, samples in rule.samples.items()}
