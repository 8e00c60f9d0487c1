"""Judging choices against timings. Standard library only, so that `autotune score` starts at once."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from autotune.analysis.timings import CLEAR, Shape, geometric_mean, times_among, winner
from autotune.core.names import ANY, STATES, STOCK
from autotune.core.table import Entry

Policy = Callable[[Shape, str], str]  # from a shape and a state to a route


@dataclass(frozen=True)
class Outcome:
    shape: Shape
    state: str
    route: str
    time: float | None  # None where the chosen route was not timed, or failed
    best_route: str
    best_time: float
    baseline_time: float | None

    @property
    def regret(self) -> float:
        return 1.0 if self.time is None else max(1.0, self.time / self.best_time)

    @property
    def gain(self) -> float | None:
        return self.baseline_time / self.time if self.baseline_time and self.time else None


def judge(choose: Policy, shapes: Iterable[Shape], routes: Collection[str], baseline: str) -> list[Outcome]:
    """`baseline` is the name under which these timings have stock PyTorch, or what stands in for it."""
    outcomes = []
    for shape in shapes:
        for state, times in shape.times.items():
            if rivals := shape.among(state, routes):
                route, best = choose(shape, state), winner(rivals)
                runs = STOCK if route in shape.ineligible else route
                time = times.get(baseline if runs == STOCK and STOCK not in times else runs)
                outcomes.append(Outcome(shape, state, route, time, best, rivals[best], times.get(baseline)))
    return outcomes


def follow(entry: Entry, *, blind: bool = False) -> Policy:
    return lambda shape, state: entry.choose(shape.problem, ANY if blind else state)


def second_opinion(shapes: Iterable[Shape], routes: Collection[str]) -> list[Outcome]:
    """The noise floor: each shape's winner in its first round, judged by its second."""
    outcomes = []
    for shape in shapes:
        if len(shape.rounds) < 2:
            continue
        for state in shape.times:
            first, second = (times_among(times, state, routes) for times in shape.rounds[:2])
            if first and second:
                route, best = winner(first), winner(second)
                outcomes.append(Outcome(shape, state, route, second.get(route), best, second[best], None))
    return outcomes


def percentile(values: Sequence[float], share: float) -> float:
    """By nearest rank, so it is always a value that occurred."""
    return sorted(values)[max(0, math.ceil(share * len(values)) - 1)]


def summarise(outcomes: Sequence[Outcome]) -> dict[str, Any]:
    """The figures that tables, reports and `--json` carry (docs/formats.md)."""
    regrets = [outcome.regret for outcome in outcomes if outcome.time is not None]
    gains = [outcome.gain for outcome in outcomes if outcome.gain]
    failed = sum(outcome.route in outcome.shape.unusable for outcome in outcomes)
    figures: dict[str, Any] = {"shapes": len(regrets)}
    if regrets:
        figures |= {
            "regret": geometric_mean(regrets),
            "p95": percentile(regrets, 0.95),
            "worst": max(regrets),
        }
    if gains:
        figures |= {
            "gain": geometric_mean(gains),
            "losses": sum(gain * CLEAR < 1 for gain in gains),
            "worst_loss": max(1.0, 1 / min(gains)),
        }
    figures |= {"failed": failed, "untimed": len(outcomes) - len(regrets) - failed}
    return {name: round(value, 4) for name, value in figures.items()}


def by_state(outcomes: Sequence[Outcome]) -> dict[str, dict[str, Any]]:
    grouped = {state: [outcome for outcome in outcomes if outcome.state == state] for state in (*STATES, ANY)}
    return {state: summarise(group) for state, group in grouped.items() if group}
