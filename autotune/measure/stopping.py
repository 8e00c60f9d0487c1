"""When a route has been timed enough. Fed numbers; knows nothing of clocks or devices."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from statistics import median

from autotune.core.measurements import DROPPED, OK
from autotune.core.names import STOCK

HOPELESS = 1.5  # times the leader
PRECISE = 0.005  # relative error of the median
MIN_SAMPLES, MAX_SAMPLES = 12, 48
MIN_SLOW_SAMPLES = 3  # for calls so long that they are steady, and costly
ENOUGH_US, MAX_US = 4e3, 3e4
LONG_US = 1e4  # two calls this long are enough for a route that is nowhere near its rival


class StoppingRule:
    def __init__(self, contests: Iterable[tuple[str, ...]], known: Mapping[str, float] | None = None) -> None:
        """Each contest is a set of routes of which one gets chosen. `known` has rivals timed before."""
        self.samples: dict[str, list[float]] = defaultdict(list)
        self._contests = list(contests)
        self._medians = dict(known or {})

    def add(self, route: str, samples: Iterable[float]) -> None:
        self.samples[route] += samples
        self._medians[route] = median(self.samples[route])

    def _best_rivals(self, route: str) -> list[float]:
        """One time for each contest that the route is in."""
        others = (
            [self._medians[r] for r in contest if r != route and r in self._medians]
            for contest in self._contests
            if route in contest
        )
        return [min(times) for times in others if times]

    def verdict(self, route: str) -> str | None:
        """OK, DROPPED, or None to go on."""
        samples, time = self.samples[route], self._medians[route]
        rivals = self._best_rivals(route) or [time]
        rival = min(rivals, key=lambda other: abs(math.log(time / other)))
        # One sample may be a hiccup, so it has to be further off. Stock is what gains are counted against.
        if route != STOCK and min(samples) > max(rivals) * (HOPELESS if len(samples) > 1 else 2 * HOPELESS):
            return DROPPED
        if len(samples) > 1 and time > LONG_US and max(time / rival, rival / time) > 1.25:
            return OK
        if len(samples) < (MIN_SLOW_SAMPLES if sum(samples) >= ENOUGH_US else MIN_SAMPLES):
            return None
        # The standard error of a median, from the median absolute deviation.
        error = 1.86 * median(abs(sample - time) for sample in samples) / time / math.sqrt(len(samples))
        clear = abs(math.log(time / rival)) > 0.03 + 5 * error and error < 4 * PRECISE
        spent = len(samples) >= MAX_SAMPLES or sum(samples) >= MAX_US
        return OK if error <= PRECISE or clear or spent else None
