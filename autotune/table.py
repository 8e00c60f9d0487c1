"""A table of rules and its lookup. `table_file` stores it."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from autotune.errors import UsageError
from autotune.measurements import Machine
from autotune.problem import ANY, STATES, STOCK, Box, Problem, Span


@dataclass(frozen=True)
class Rule:
    box: Box
    route: str
    libraries: tuple[str, ...] = ()


@dataclass(frozen=True)
class Range:
    """What was measured. A table says nothing about the rest."""

    box: Box
    most_elements: int  # n² · batch
    most_work: int  # n³ · batch

    @classmethod
    def of(cls, problems: Iterable[Problem]) -> Range:
        sizes, batches, elements, work = zip(
            *((p.n, p.batch, p.elements, p.work) for p in problems), strict=True
        )
        return cls(
            Box(Span(min(sizes), max(sizes)), Span(min(batches), max(batches))), max(elements), max(work)
        )

    def holds(self, n: int, batch: int) -> bool:
        return (
            self.box.holds(n, batch)
            and n * n * batch <= self.most_elements
            and n**3 * batch <= self.most_work
        )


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

    def choose(self, n: int, batch: int, state: str) -> str:
        if not self.range.holds(n, batch):
            return STOCK
        return next((rule.route for rule in self.rules[state] if rule.box.holds(n, batch)), self.otherwise)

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
        lose least over both states. `nrhs` and `upper` are for ops that have them; the inverse has neither.
        """
        if state is not None and state not in STATES:
            raise UsageError(f"There is no state {state!r}.", 'Give "fast", "slow" or None.')
        entry = self.entries.get((op, str(dtype).removeprefix("torch.")))
        return STOCK if entry is None else entry.choose(int(n), int(batch), state or ANY)
