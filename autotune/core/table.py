"""A table of rules and its lookup. `table_file` stores it."""

from __future__ import annotations

import math
import shlex
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from autotune.core.axes import (
    BATCH,
    COMMON_AXES,
    FORMS,
    NRHS,
    UPPER,
    Axis,
    M,
    N,
    Option,
    Size,
    Value,
    every_axis,
    in_order,
)
from autotune.core.boxes import Box
from autotune.core.measurements import Machine
from autotune.core.names import ANY, STATES, STOCK, route_label
from autotune.core.problem import Problem
from autotune.errors import UsageError

NO_LIMIT = 2**62  # on a product of sizes, in a range that holds every shape
ON_HISTORIES = "The slow state "  # how that note begins
NOT_TIMED = "{} was not timed on "  # how the note begins that a route has failed its checks there
UNTRUSTED = "These tables may not hold on an idle machine."


@dataclass(frozen=True)
class Rule:
    box: Box
    route: str
    libraries: tuple[str, ...] = ()


Product = tuple[Axis, ...]  # of sizes


def products_for(box: Box) -> dict[str, Product]:
    """The products of sizes that bound a range with this box, by their keys in a file."""
    products: dict[str, Product] = {"n2_batch": (N, N, BATCH), "n3_batch": (N, N, N, BATCH)}
    for size in (axis for axis, _ in box.others if isinstance(axis, Size)):
        products[f"n_{size.name}_batch"] = N, size, BATCH
        products[f"n2_{size.name}_batch"] = N, N, size, BATCH
    return products


@dataclass(frozen=True)
class Range:
    """What was measured. A table says nothing about the rest."""

    box: Box
    largest: Mapping[Product, int]  # large sizes were not timed at large batches
    own_axes: tuple[Axis, ...] = ()  # the op's axes beyond the common ones, bounded or not

    @classmethod
    def of(cls, problems: Iterable[Problem]) -> Range:
        problems = list(problems)
        # An axis that some problem does not give bounds nothing.
        given = in_order(set.intersection(*({axis for axis, _ in problem.others} for problem in problems)))
        box = Box.around(problems, every_axis(given))
        largest = {
            factors: max(math.prod(problem.point(factors)) for problem in problems)
            for factors in products_for(box).values()
        }
        return cls(box, largest, tuple(axis for axis in given if axis not in COMMON_AXES))

    def __contains__(self, problem: Problem) -> bool:
        return problem in self.box and all(
            math.prod(problem.point(factors)) <= most for factors, most in self.largest.items()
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

    def choose(self, problem: Problem, state: str) -> str:
        if problem not in self.range:
            return STOCK
        return next((rule.route for rule in self.rules[state] if problem in rule.box), self.otherwise)

    def figure(self, name: str) -> float | None:
        """From its evidence: held out where there is such a figure, and in the worse state."""
        return in_the_worse_state(self.evidence.get("held_out") or self.evidence.get("all_shapes", {}), name)

    @property
    def axes(self) -> tuple[Axis, ...]:
        """The axes beyond n and batch that its range or its rules speak of, without the derived ones."""
        boxes = [self.range.box, *(rule.box for rules in self.rules.values() for rule in rules)]
        return in_order((*self.range.own_axes, *(axis.declared for box in boxes for axis, _ in box.others)))

    @property
    def chosen_routes(self) -> set[str]:
        return {self.otherwise, *(rule.route for rules in self.rules.values() for rule in rules)}

    @property
    def depends_on_state(self) -> bool:
        return len({self.rules[state] for state in STATES}) > 1


@dataclass(frozen=True)
class Table:
    kind: str  # "thresholds", "dispatch" or "patch"
    entries: Mapping[tuple[str, str], Entry]  # by op and dtype
    machines: tuple[Machine, ...] = ()
    notes: tuple[str, ...] = ()
    fit_options: Mapping[str, Any] = field(default_factory=dict)
    for_any_card: bool = False  # as the portable default is. Its machines are then only its sources

    @cached_property
    def rerouted_ops(self) -> set[str]:
        """Those that have some route other than stock."""
        return {entry.op for entry in self.entries.values() if entry.chosen_routes - {STOCK}}

    @property
    def chosen(self) -> set[tuple[str, str]]:
        """Each op with each route that its rules name."""
        return {(entry.op, route) for entry in self.entries.values() for route in entry.chosen_routes}

    @property
    def on_histories(self) -> str | None:
        """The note of a thresholds table that says what brings the slow state."""
        return next((note for note in self.notes if note.startswith(ON_HISTORIES)), None)

    @property
    def doubts(self) -> list[str]:
        """The notes that whatever turns the table on must repeat. The file marks them by a sentence."""
        return [note for note in self.notes if UNTRUSTED in note]

    def has_judged(self, entry: Entry, route: str) -> bool:
        """Whether it was timed or found unfit, and not just left out by --routes or by an earlier release."""
        failed = NOT_TIMED.format(route_label(entry.op, route))
        return route in (STOCK, *entry.routes) or any(note.startswith(failed) for note in self.notes)

    def has_rules_of(self, other: Table) -> bool:
        def rules(entry: Entry) -> object:
            return {s: [replace(r, box=r.box.as_stored) for r in own] for s, own in entry.rules.items()}

        def choices(table: Table) -> object:
            return {kind: (e.range, rules(e), e.otherwise) for kind, e in table.entries.items()}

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
        **others: Value | None,
    ) -> str:
        """The name of the route to take; "stock" for anything that was not measured.

        `dtype` is a name such as "float32", or a `torch.dtype`. With `state=None` the rules are those that
        lose least over both states. A solve needs `nrhs`, and is left to stock without it. Ops that have
        no `nrhs` or no `upper` ignore them. An op's other axes are given by name: `m`, the number of rows,
        is n by default, and an option has PyTorch's default. `left`, `adjoint` and `unitriangular` make no
        difference, and with `left=False`, `nrhs` counts the rows of the right-hand side.
        """
        if state is not None and state not in STATES:
            raise UsageError(f"There is no state {state!r}.", 'Give "fast", "slow" or None.')
        entry = self.entries.get((op, str(dtype).removeprefix("torch.")))
        if entry is None:
            return STOCK
        values: dict[Axis, Value | None] = {NRHS: max(0, int(nrhs or 0)) or None, UPPER: bool(upper)}
        for axis in entry.range.own_axes:
            value = values[axis] = others.pop(axis.name, None)
            if isinstance(axis, Size) and value is None and axis.is_n_by_default:
                values[axis] = int(n)
            elif isinstance(axis, Option) and value not in (None, *axis.values):
                return STOCK
        is_square = others.pop(M.name, None) in (None, n)
        if unknown := [name for name in others if name not in (form.name for form in FORMS)]:
            raise TypeError(f"{op} has no axis {', '.join(unknown)}")
        problem = Problem(op, entry.dtype, int(n), int(batch), values)
        return entry.choose(problem, state or ANY) if is_square else STOCK


def in_the_worse_state(states: Mapping[str, Mapping[str, Any]], figure: str) -> float | None:
    """From one set of an entry's evidence, which has its figures by state."""
    values = [float(figures[figure]) for figures in states.values() if figure in figures]
    return (min if figure == "gain" else max)(values, default=None)


def fit_command(sources: Sequence[str], out: str, options: Mapping[str, Any]) -> str:
    """The command that fits with these `fit_options`."""
    words = ["autotune", "fit", *sources, "--out", out]
    for name, value in options.items():
        text = ",".join(value) if isinstance(value, list | tuple) else str(value)
        words += [f"--{name.replace('_', '-')}", text] if value else []
    return shlex.join(words)
