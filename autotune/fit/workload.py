"""A workload's problems in a table: a rule of its own for each that needs one, and what is saved."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import fmean

from autotune.analysis.eligibility import Eligibility
from autotune.analysis.timings import CLEAR, Shape, winner
from autotune.core.boxes import Box, corner
from autotune.core.measurements import Measurements
from autotune.core.names import ANY, FAST, STOCK
from autotune.core.problem import Problem, axes_of
from autotune.core.table import Entry, Rule, Table
from autotune.core.workload import WorkloadItem
from autotune.fit.tasks import FitTask
from autotune.ops.registry import timed_route

MAX_OWN_RULES = 24  # for an entry and state; the problems that take most time get them
OVERHEAD_US = 10.0  # about what `enable` adds to a call


def _by_problem(shapes: Iterable[Shape]) -> dict[Problem, list[Shape]]:
    found = defaultdict(list)
    for shape in shapes:
        found[shape.problem].append(shape)
    return found


def _usable_times(
    shapes: Sequence[Shape], state: str, routes: Iterable[str], eligibility: Eligibility
) -> dict[str, float]:
    """Of the routes that `enable` may take, as a mean over the machines and, for ANY, the states."""
    timed = [
        times for s in shapes for own, times in s.times.items() if state in (own, ANY) or state not in s.times
    ]
    return {
        route: fmean(times[route] for times in timed)
        for route in routes
        if timed and all(route in times for times in timed)
        if not timed_route(shapes[0].problem.op, route).needs_preference
        if eligibility.allows(route, shapes[0].problem)
    }


def _box_of(problem: Problem) -> Box:
    return Box.around([problem], problem.values)


def _with_rule(rules: Sequence[Rule], problem: Problem, route: str, otherwise: str) -> tuple[Rule, ...]:
    hole = _box_of(problem)
    kept = [
        replace(rule, box=box)
        for rule in rules
        for box in (rule.box.without(hole) if problem in rule.box else [rule.box])
    ]
    own = [] if route == otherwise else [Rule(hole, route)]
    axes = axes_of([problem])
    return tuple(sorted([*kept, *own], key=lambda rule: corner(rule.box, axes)))


def serving(entry: Entry, task: FitTask, run: Measurements) -> Entry:
    """The general rules average over a region, and a program calls the same few problems again and again."""
    calls: Counter[Problem] = Counter()
    for item in run.workload:
        calls[item.problem] += item.calls
    shapes = _by_problem(shape for shape in task.training if shape.problem in calls)
    rules = dict(entry.rules)
    for state in rules:
        losses = []
        for problem, own in shapes.items():
            # The states part only where the general fit has confirmed that they do.
            parts = len({entry.choose(problem, each) for each in rules}) > 1
            times = _usable_times(own, state if parts else ANY, entry.routes, task.eligibility)
            if STOCK in times:
                now, best = times.get(entry.choose(problem, state), times[STOCK]), winner(times)
                losses += [(calls[problem] * (now - times[best]), problem, best)] * (
                    now > CLEAR * times[best]
                )
        for _, problem, best in sorted(losses, reverse=True)[:MAX_OWN_RULES]:
            more = _with_rule(rules[state], problem, best, entry.otherwise)
            rules[state] = rules[state] if task.max_rules and len(more) > task.max_rules else more
    return replace(entry, rules=rules)


@dataclass(frozen=True)
class Saving:
    item: WorkloadItem
    route: str = STOCK
    stock_us: float | None = None  # for one call; None where it was not timed
    enabled_us: float | None = None

    @property
    def totals_us(self) -> tuple[float, float]:
        return self.item.calls * (self.stock_us or 0), self.item.calls * (self.enabled_us or 0)


def savings(table: Table, tasks: Iterable[FitTask], run: Measurements) -> list[Saving]:
    """In the fast state, where stock loses least. The problems that take most time come first."""
    shapes: Mapping[Problem, list[Shape]] = _by_problem(s for task in tasks for s in task.training)
    found, eligibility = [], Eligibility(run.machines)
    for item in run.workload:
        problem, entry = item.problem, table.entries.get(item.problem.op_and_dtype)
        times = _usable_times(shapes.get(problem, []), FAST, entry.routes if entry else (), eligibility)
        if entry is None or STOCK not in times:
            found.append(Saving(item))
            continue
        route = entry.choose(problem, FAST)
        reached = problem.op in table.rerouted_ops and not item.part_of
        route = route if reached and route in times else STOCK
        found.append(Saving(item, route, times[STOCK], times[route] + OVERHEAD_US * reached))
    return sorted(found, key=lambda saving: -saving.totals_us[0])
