"""An entry as the `if` statements that a person would write, in no language yet."""

from __future__ import annotations

import json
import re
from collections import defaultdict
from dataclasses import dataclass

from autotune.core.axes import Axis, Option, SameAsN, Size, in_order, is_flag
from autotune.core.boxes import Box
from autotune.core.names import ANY, STATES
from autotune.core.spans import NO, YES, Span
from autotune.core.table import Entry, Rule, Table

GUARD_MEANING = "Whether a card of this compute capability was timed."


@dataclass(frozen=True)
class Syntax:
    """How a language spells a test."""

    both: str
    either: str
    negation: str
    divided_by: str
    true: str
    largest: int | None = None  # that its integers hold

    def _representable(self, value: int) -> bool:
        return self.largest is None or value <= self.largest

    def _has_code(self, axis: Axis, span: Span) -> str:
        """The test for an axis that is no size."""
        if isinstance(axis, SameAsN):
            return f"{axis.size.name} {'==' if span == YES else '!='} n"
        if isinstance(axis, Option) and not is_flag(axis):
            tests = [f"{axis.name} == {json.dumps(value)}" for value in axis.values_in(span)]
            return tests[0] if len(tests) == 1 else f"({self.either.join(tests)})"
        return axis.name if span == YES else self.negation + axis.name

    def _inside(self, axis: Axis, span: Span, known: Span) -> list[str]:
        if not isinstance(axis, Size):
            return [self._has_code(axis, span)] if span != known else []
        name = axis.name
        bounded = span.high is not None and span.high != known.high and self._representable(span.high)
        if span.low == span.high and span != known:
            return [f"{name} == {span.low}"]
        return [f"{name} >= {span.low}"] * (span.low > known.low) + [f"{name} <= {span.high}"] * bounded

    def holds(self, box: Box, covered: Box) -> str | None:
        """The test of `box` for a call that is inside `covered`; None if no such call passes it."""
        box &= covered
        if box.empty or not all(self._representable(span.low) for span in box.spans.values()):
            return None
        tests = [t for axis, span in box.spans.items() for t in self._inside(axis, span, covered.span(axis))]
        return self.both.join(tests) or self.true

    def out_of_range(self, entry: Entry) -> list[str]:
        """In an order that divides by no number under 1. They form no product, so none overflows."""
        box, tests = entry.range.box, []
        for axis in in_order((*box.spans, *entry.range.own_axes)):
            span, name = box.span(axis), axis.name
            if is_flag(axis):
                tests += [] if span == axis.whole else [self._has_code(axis, NO if span == YES else YES)]
            elif isinstance(axis, Option):
                tests.append(
                    self.both.join(f"{name} != {json.dumps(value)}" for value in axis.values_in(span))
                )
            elif not self._representable(span.low):
                return [self.true]
            elif span.high is None or not self._representable(span.high):
                tests.append(f"{name} < {span.low}")
            else:
                tests.append(f"{name} < {span.low}{self.either}{name} > {span.high}")
        for factors, most in entry.range.largest.items():
            *divisors, last = (size.name for size in factors)
            tests.append(
                f"{last} > " + self.divided_by.join([str(min(most, self.largest or most)), *divisors])
            )
        return tests


Branch = tuple[str, list[str]]  # a route, and the tests of which any one selects it


def _by_route(rules: list[Rule], covered: Box, syntax: Syntax) -> list[Branch]:
    tests = defaultdict(list)
    for rule in rules:
        if test := syntax.holds(rule.box, covered):
            tests[rule.route].append(test)
    return list(tests.items())


def branches(entry: Entry, syntax: Syntax) -> tuple[list[Branch], dict[str, list[Branch]]]:
    """Those that hold in every state, and the rest by state. Boxes do not overlap, so the order is free."""
    choices = {state: {(rule.box, rule.route) for rule in entry.rules[state]} for state in (*STATES, ANY)}
    shared = set.intersection(*choices.values())

    def part(state: str, *, is_shared: bool) -> list[Branch]:
        rules = [rule for rule in entry.rules[state] if ((rule.box, rule.route) in shared) == is_shared]
        return _by_route(rules, entry.range.box, syntax)

    return part(ANY, is_shared=True), {s: own for s in choices if (own := part(s, is_shared=False))}


def own_axes(table: Table) -> tuple[Axis, ...]:
    """Beyond the common ones. The exported functions get a parameter for each."""
    return in_order(axis for entry in table.entries.values() for axis in entry.range.own_axes)


def capabilities(table: Table) -> list[tuple[int, int]]:
    """The compute capabilities of its machines. A timings file need not give any."""
    texts = (machine.fingerprint.get("capability", "") for machine in table.machines)
    matches = (re.fullmatch(r"([0-9]{1,4})\.([0-9]{1,4})", text) for text in texts)
    return sorted({(int(match[1]), int(match[2])) for match in matches if match})
