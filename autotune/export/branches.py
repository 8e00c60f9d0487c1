"""An entry as the `if` statements that a person would write, in no language yet."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass

from autotune.core.problem import ANY, AXES, FLAGS, STATES, YES, Box, Span
from autotune.core.table import PRODUCTS, Entry, Rule


@dataclass(frozen=True)
class Syntax:
    """How a language spells a test."""

    both: str
    either: str
    negation: str
    divided_by: str
    true: str
    largest: int | None = None  # that its integers hold

    def _flag(self, axis: str, value: bool) -> str:
        if axis == "nrhs_is_n":
            return "nrhs == n" if value else "nrhs != n"
        return axis if value else self.negation + axis

    def _representable(self, value: int) -> bool:
        return self.largest is None or value <= self.largest

    def _inside(self, axis: str, span: Span, known: Span) -> list[str]:
        if axis in FLAGS:
            return [self._flag(axis, span == YES)] if span != known else []
        bounded = span.high is not None and span.high != known.high and self._representable(span.high)
        if span.low == span.high and span != known:
            return [f"{axis} == {span.low}"]
        return [f"{axis} >= {span.low}"] * (span.low > known.low) + [f"{axis} <= {span.high}"] * bounded

    def holds(self, box: Box, covered: Box) -> str | None:
        """The test of `box` for a call that is inside `covered`; None if no such call passes it."""
        box &= covered
        if box.empty or not all(self._representable(span.low) for span in box.spans):
            return None
        tests = [t for axis in AXES for t in self._inside(axis, getattr(box, axis), getattr(covered, axis))]
        return self.both.join(tests) or self.true

    def out_of_range(self, entry: Entry) -> list[str]:
        """In an order that divides by no number under 1. They form no product, so none overflows."""
        box, tests = entry.range.box, []
        for axis, span in {"n": box.n, "batch": box.batch, **box.bounds}.items():
            if axis in FLAGS:
                tests.append(self._flag(axis, span != YES))
            elif not self._representable(span.low):
                return [self.true]
            elif span.high is None or not self._representable(span.high):
                tests.append(f"{axis} < {span.low}")
            else:
                tests.append(f"{axis} < {span.low}{self.either}{axis} > {span.high}")
        for key, most in entry.range.largest.items():
            *divisors, last = PRODUCTS[key]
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
