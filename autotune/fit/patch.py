"""Which rules to patch PyTorch with: those over its own routines that are sure to gain (docs/method.md)."""

from __future__ import annotations

import math
import random
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, replace

from autotune.analysis import scoring
from autotune.analysis.scoring import Outcome
from autotune.analysis.timings import geometric_mean
from autotune.core.names import ANY
from autotune.core.problem import Problem
from autotune.core.table import Entry
from autotune.fit import baselines
from autotune.fit.entries import Fitted

MAX_LOSS = 2.0  # on any timed shape. No mean gain makes up for a worse one in a library that all use
_RESAMPLES = 2000
_NORMAL_FROM = 3000  # shapes


@dataclass(frozen=True)
class Gain:
    """Over stock. The mean and its 95% interval are of held-out shapes, and the loss is of all timed ones."""

    shapes: int
    mean: float
    low: float
    high: float
    worst_loss: float
    worst_at: Problem | None

    @property
    def figures(self) -> dict[str, object]:
        return {
            "shapes": self.shapes,
            "gain": self.mean,
            "interval": [self.low, self.high],
            "worst_loss": self.worst_loss,
        }


def _in_the_worse_state(outcomes: Sequence[Outcome]) -> list[float]:
    by_state: dict[str, list[float]] = {}
    for outcome in outcomes:
        if outcome.gain:
            by_state.setdefault(outcome.state, []).append(outcome.gain)
    return min(by_state.values(), key=geometric_mean, default=[])


def _interval(logs: Sequence[float]) -> tuple[float, float]:
    """Most gains are 1 and a few are large, so the mean of a few shapes is far from normal."""
    if len(logs) >= _NORMAL_FROM:
        mean, reach = statistics.fmean(logs), 1.96 * statistics.stdev(logs) / math.sqrt(len(logs))
        return mean - reach, mean + reach
    # Python's own generator gives the same draws in every release, and a table's bytes depend on them.
    generator = random.Random(0)
    means = [statistics.fmean(generator.choices(logs, k=len(logs))) for _ in range(_RESAMPLES)]
    return scoring.percentile(means, 0.025), scoring.percentile(means, 0.975)


def gain_of(entries: Sequence[Fitted]) -> Gain | None:
    """Of these entries together. None if they hold no shapes out."""
    held_out = (fitted.held_out.get(baselines.THIS_TABLE, []) for fitted in entries)
    logs = [math.log(gain) for outcomes in held_out for gain in _in_the_worse_state(outcomes)]
    if not logs:
        return None
    mean, low, high = (round(math.exp(figure), 4) for figure in (statistics.fmean(logs), *_interval(logs)))
    loss, problem = max(
        ((1 / o.gain, o.shape.problem) for fitted in entries for o in fitted.everywhere if o.gain),
        key=lambda pair: pair[0],
    )
    return Gain(len(logs), mean, low, high, round(max(loss, 1), 4), problem if loss > 1 else None)


@dataclass(frozen=True)
class Verdict:
    """On the rules for one op and dtype."""

    fitted: Fitted
    gain: Gain | None

    @property
    def why_left_out(self) -> str | None:
        if not self.fitted.entry.rules[ANY]:
            return "no rule beats stock"
        if self.gain is None:
            return "too few shapes to judge"
        if any(outcome.route in outcome.shape.unusable for outcome in self.fitted.everywhere):
            return "a chosen route failed"
        if self.gain.low <= 1:
            return "no sure gain"
        return f"a loss over {MAX_LOSS:g}×" if self.gain.worst_loss > MAX_LOSS else None

    @property
    def entry(self) -> Entry:
        entry = self.fitted.entry
        return replace(entry, evidence={**entry.evidence, "over_stock": self.gain and self.gain.figures})


def judge(entries: Sequence[Fitted]) -> tuple[Verdict, ...]:
    return tuple(Verdict(fitted, gain_of([fitted])) for fitted in entries)
