"""A table of rules and its lookup. `table_file` stores it."""

from __future__ import annotations

import shlex
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from autotune.core.measurements import Machine
from autotune.core.problem import ANY, EITHER, STATES, STOCK, Box, Problem, Span
from autotune.errors import UsageError

# In a table's notes. Whatever turns the table on repeats such a note.
UNTRUSTED = "These tables may not hold on an idle machine."


@dataclass(frozen=True)
class Rule:
    box: Box
    route: str
    libraries: tuple[str, ...] = ()


# The products that bound a range, by their keys in a file.
PRODUCTS = {
    "n2_batch": ("n", "n", "batch"),
    "n3_batch": ("n", "n", "n", "batch"),
    "n_nrhs_batch": ("n", "nrhs", "batch"),
    "n2_nrhs_batch": ("n", "n", "nrhs", "batch"),
}


def _products(n: int, batch: int, nrhs: int | None) -> tuple[int, int, int, int]:
    elements, sides = n * n * batch, n * (nrhs or 0) * batch
    return elements, n * elements, sides, n * sides


@dataclass(frozen=True)
class Range:
    """What was measured. A table says nothing about the rest."""

    box: Box
    max_elements: int  # n² · batch
    max_work: int  # n³ · batch
    most_sides: int | None = None  # n · nrhs · batch, where nrhs was measured
    most_solving: int | None = None  # n² · nrhs · batch

    @classmethod
    def of(cls, problems: Iterable[Problem]) -> Range:
        problems = list(problems)

        box = Box(*(Span(min(each), max(each)) for each in zip(*(p.point for p in problems), strict=True)))
        # What the op lacks, or a file does not say, bounds nothing.
        if any(problem.nrhs is None for problem in problems):
            box = replace(box, nrhs=Box().nrhs, nrhs_is_n=EITHER)
        if any(problem.upper is None for problem in problems):
            box = replace(box, upper=EITHER)
        most = [max(each) for each in zip(*(_products(p.n, p.batch, p.nrhs) for p in problems), strict=True)]
        return cls(box, *most[: 4 if "nrhs" in box.bounds else 2])

    @property
    def largest(self) -> dict[str, int]:
        """By the keys of PRODUCTS."""
        values = self.max_elements, self.max_work, self.most_sides, self.most_solving
        return {key: value for key, value in zip(PRODUCTS, values, strict=True) if value is not None}

    def holds(self, n: int, batch: int, nrhs: int | None = None, upper: bool | None = None) -> bool:
        elements, work, sides, solving = _products(n, batch, nrhs)
        return (
            self.box.holds(n, batch, nrhs, upper)
            and elements <= self.max_elements
            and work <= self.max_work
            and sides <= (self.most_sides or sides)
            and solving <= (self.most_solving or solving)
        )

    def __contains__(self, problem: Problem) -> bool:
        return self.holds(problem.n, problem.batch, problem.nrhs, problem.upper)


@dataclass(frozen=True)
class Entry:
    """The rules for one op and dtype."""

    op: str
    dtype: str
    routes: tuple[str, ...]
    baseline: str  # the route that gains are counted against
    range: Range
    rules: Mapping[str, tuple[Rule, ...]]  # for "fast", "slow" and "any"; the boxes do not overlap
    otherwise: str
    otherwise_runs: tuple[Rule, ...] = ()  # what that route ran on the traced shapes
    evidence: Mapping[str, Any] = field(default_factory=dict)

    def choose(
        self, n: int, batch: int, state: str, nrhs: int | None = None, upper: bool | None = None
    ) -> str:
        if not self.range.holds(n, batch, nrhs, upper):
            return STOCK
        holding = (rule.route for rule in self.rules[state] if rule.box.holds(n, batch, nrhs, upper))
        return next(holding, self.otherwise)

    def choose_for(self, problem: Problem, state: str) -> str:
        return self.choose(problem.n, problem.batch, state, problem.nrhs, problem.upper)

    @property
    def chosen_routes(self) -> set[str]:
        return {self.otherwise, *(rule.route for rules in self.rules.values() for rule in rules)}

    @property
    def depends_on_state(self) -> bool:
        return len({self.rules[state] for state in STATES}) > 1


@dataclass(frozen=True)
class Table:
    kind: str  # "thresholds" or "dispatch"
    entries: Mapping[tuple[str, str], Entry]  # by op and dtype
    machines: tuple[Machine, ...] = ()
    notes: tuple[str, ...] = ()
    fit_options: Mapping[str, Any] = field(default_factory=dict)

    @cached_property
    def rerouted_ops(self) -> set[str]:
        """Those that have some route other than stock."""
        return {entry.op for entry in self.entries.values() if entry.chosen_routes - {STOCK}}

    def has_rules_of(self, other: Table) -> bool:
        def choices(table: Table) -> object:
            return {kind: (e.range, e.rules, e.otherwise) for kind, e in table.entries.items()}

        return choices(self) == choices(other)

    def choose(
        self,
        op: str,
        dtype: object,
        n: int,
        batch: int,
        state: str | None = None,
        nrhs: int | None = None,
        upper: bool = False,
    ) -> str:
        """The name of the route to take; "stock" for anything that was not measured.

        `dtype` is a name such as "float32", or a `torch.dtype`. With `state=None` the rules are those that
        lose least over both states. A solve needs `nrhs`, and is left to stock without it. Ops that have
        no `nrhs` or no `upper` ignore them.
        """
        if state is not None and state not in STATES:
            raise UsageError(f"There is no state {state!r}.", 'Give "fast", "slow" or None.')
        entry = self.entries.get((op, str(dtype).removeprefix("torch.")))
        if entry is None:
            return STOCK
        return entry.choose(int(n), int(batch), state or ANY, max(0, int(nrhs or 0)), upper)


def fit_command(sources: Sequence[str], out: str, options: Mapping[str, Any]) -> str:
    """The command that fits with these `fit_options`."""
    words = ["autotune", "fit", *sources, "--out", out]
    for name, value in options.items():
        words += [f"--{name}", value if isinstance(value, str) else ",".join(value)] if value else []
    return shlex.join(words)
