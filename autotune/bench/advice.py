"""For each line of a traced program: what it would save, or why nothing, and what else would help."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from itertools import accumulate
from statistics import mean

from autotune.bench import savings
from autotune.bench.savings import LEAST_SAVING_S, Timing, TimingOf
from autotune.core.axes import BATCH
from autotune.core.names import CPU, CUDA, STOCK
from autotune.gpu import outside
from autotune.ops import stock
from autotune.ops.registry import OPS, routes_of
from autotune.runtime.tally import TOO_MANY_KINDS
from autotune.runtime.traced import Place, Traced

NOT_TIMED, NOT_RECORDED = "not timed", "no recorded shape is near"
_SAMPLES = 3  # of a line's shapes
# A loop is worth stacking from so many calls of so short a batch, if that at least halves its time.
_FEWEST_CALLS, _LONGEST_BATCH, _LEAST_GAIN = 4, 16, 2
_MOST_STACKED, _MOST_STACKED_ELEMENTS, _LONGEST_STACK_S = 32, 2**25, 0.3  # in the call that is timed


@dataclass(frozen=True)
class Stacking:
    count: int  # of the calls that go into one
    loop_s: float  # for those, with the tables on
    stacked_s: float
    saved_s: float  # in the whole run


@dataclass(frozen=True)
class Advice:
    saved_s: float = 0.0
    why_none: str = ""
    stacking: Stacking | None = None

    @property
    def is_unknown(self) -> bool:
        return self.why_none in (NOT_TIMED, NOT_RECORDED)


def is_within_a_route(each: Traced, device: str = CUDA) -> bool:
    """Whether a sweep could find it a faster way on this device, wherever it ran."""
    if (problem := each.line.problem) is None:
        return False
    build = stock.on_machine(outside.torch_build())
    specs = routes_of(problem.op, device).values()
    return any(
        s.name != STOCK and s.is_worth_timing(problem) and not build.why_ineligible(s, problem) for s in specs
    )


def _samples(kinds: list[Traced]) -> list[Traced]:
    """From the least shape to the largest, at even shares of the line's time. One may come several times."""
    rising = sorted(kinds, key=lambda each: each.problem.largest_input)
    ends = [*accumulate(each.seconds for each in rising)]
    shares = ((index + 0.5) / _SAMPLES * ends[-1] for index in range(_SAMPLES))
    return [next(each for each, end in zip(rising, ends, strict=True) if end >= share) for share in shares]


class Adviser:
    def __init__(self, timing_of: TimingOf | None, devices: set[str], *, is_estimate: bool = False) -> None:
        """`devices` have a table. An estimate is for another machine, so no traced time bounds it."""
        self._timing_of, self._devices, self._is_estimate = (
            functools.cache(timing_of or (lambda *_: None)),
            devices,
            is_estimate,
        )

    def _why_none(self, place: Place) -> str | None:
        line = place.longest.line
        if line.reason == TOO_MANY_KINDS:
            return NOT_TIMED
        if line.op not in OPS:
            return "none: this op is not tuned"
        if line.reason:
            return f"none: {line.reason}"
        # A call on the CPU is taken to be meant for a GPU, unless the CPU has a table.
        device = line.device if line.device in self._devices and not self._is_estimate else CUDA
        if not any(is_within_a_route(each, device) for each in place.kinds):
            return "none: beyond every route"
        if line.device not in self._devices:
            return "none: it ran on the CPU" if line.device == CPU else "none: no table for this GPU"
        return None

    def _saved_s(self, each: Traced, timing: Timing) -> float:
        return each.calls * timing.saved_s if self._is_estimate else savings.saved_by(each, timing)

    def _stacking(self, each: Traced) -> Stacking | None:
        problem, device = each.problem, each.line.device
        if each.calls < _FEWEST_CALLS or problem.batch > _LONGEST_BATCH:
            return None
        if not (one := self._timing_of(problem, device)):
            return None
        room = min(_MOST_STACKED_ELEMENTS // problem.largest_input, int(_LONGEST_STACK_S / one.stock_s))
        count = min(each.calls, _MOST_STACKED, room)
        many = count > 1 and self._timing_of(problem.with_values({BATCH: count * problem.batch}), device)
        loop_s = count * (one.stock_s - one.saved_s)
        if not many or (stacked_s := many.stock_s - many.saved_s) * _LEAST_GAIN > loop_s:
            return None
        saved_s = self._saved_s(each, Timing("", one.stock_s, one.stock_s - (loop_s - stacked_s) / count))
        return Stacking(count, loop_s, stacked_s, saved_s) if saved_s >= LEAST_SAVING_S else None

    def about(self, place: Place) -> Advice:
        if why_none := self._why_none(place):
            return Advice(why_none=why_none)
        pairs = ((each, self._timing_of(each.problem, each.line.device)) for each in _samples(place.kinds))
        timed = [(each, timing) for each, timing in pairs if timing]
        if not timed:
            return Advice(why_none=NOT_RECORDED if self._is_estimate else NOT_TIMED)
        saved_s = place.seconds * mean(self._saved_s(each, timing) / each.seconds for each, timing in timed)
        stacking = self._stacking(place.longest)
        if saved_s >= LEAST_SAVING_S:
            return Advice(saved_s, stacking=stacking)
        is_on_stock = all(timing.route == STOCK for _, timing in timed)
        return Advice(0, "none: the table chooses stock" if is_on_stock else "too little to tell", stacking)
