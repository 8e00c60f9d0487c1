"""What the timed calls of a trace come to: a row for each line of the program, and a workload."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

from autotune.core.axes import NRHS, Axis, M
from autotune.core.problem import Problem
from autotune.core.workload import WorkloadItem
from autotune.runtime.tally import TOO_MANY_KINDS, Line

_RIGHT_HAND_SIDES = ("B", "b")  # as PyTorch names that argument


@dataclass(frozen=True)
class Traced:
    line: Line
    calls: int
    seconds: float

    @property
    def shapes(self) -> str:
        if self.line.reason == TOO_MANY_KINDS:
            return "other shapes"
        return ", ".join("×".join(map(str, shape)) or "a scalar" for _, shape in self.line.inputs)

    @property
    def problem(self) -> Problem:
        """For a call that poses none to a table, the sizes of its first tensor stand in."""
        line = self.line
        if line.problem:
            return line.problem
        first = line.inputs[0][1]
        *batch, rows, columns = (1, 1, *first)
        sizes: dict[Axis, int] = {M: rows}
        for name, shape in line.inputs[1:]:
            if name in _RIGHT_HAND_SIDES and shape:
                sizes[NRHS] = 1 if len(shape) == 1 or shape == first[:-1] else shape[-1]
        return Problem(line.op, line.dtype, columns, math.prod(batch), sizes)


def longest_first(calls: Counter[Line], seconds: Mapping[Line, float]) -> list[Traced]:
    found = (Traced(line, count, seconds[line]) for line, count in calls.items() if line.inputs)
    return sorted(found, key=lambda each: -each.seconds)


def checks(calls: Counter[Line], seconds: Mapping[Line, float]) -> list[Traced]:
    return [Traced(line, count, seconds[line]) for line, count in calls.items() if line.is_check]


@dataclass(frozen=True)
class Place:
    """The calls of one op from one line, which differ only in their shapes."""

    kinds: list[Traced]  # the longest first

    @property
    def longest(self) -> Traced:
        return self.kinds[0]

    @property
    def calls(self) -> int:
        return sum(each.calls for each in self.kinds)

    @property
    def seconds(self) -> float:
        return sum(each.seconds for each in self.kinds)


def by_place(traced: Iterable[Traced]) -> list[Place]:
    """From the longest to the shortest, as `traced` must be."""
    alike: dict[Line, list[Traced]] = defaultdict(list)
    for each in traced:
        alike[replace(each.line, problem=None, inputs=())].append(each)
    return sorted(map(Place, alike.values()), key=lambda place: -place.seconds)


def workload(traced: Iterable[Traced]) -> list[WorkloadItem]:
    """The commonest first. Calls whose batch dimensions differ only in how they are nested add up."""
    alike: dict[WorkloadItem, list[Traced]] = defaultdict(list)
    for each in (each for each in traced if each.line.reason != TOO_MANY_KINDS):
        alike[WorkloadItem(each.problem, device=each.line.device, stays_on_stock=each.line.reason)].append(
            each
        )
    items = (
        replace(item, calls=sum(each.calls for each in own), seconds=sum(each.seconds for each in own))
        for item, own in alike.items()
    )
    return sorted(items, key=lambda item: (-item.calls, item.problem, item.device))
