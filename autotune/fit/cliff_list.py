"""A run's cliffs, each with the kernels on its two sides and the routes that would level it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

from autotune.analysis import cliffs, libraries
from autotune.analysis.cliffs import Cliff, Side
from autotune.core.measurements import Machine, Trace
from autotune.core.names import DISPATCH, FUSED, STOCK
from autotune.core.problem import Problem
from autotune.fit.tasks import FitTask
from autotune.ops.registry import timed_route

_WORTH_NAMING = 1.2  # a route's gain on the slow side


@dataclass(frozen=True)
class Remedy:
    route: str
    gain: float  # over stock, on the slow side
    removes: bool  # or else it only lowers the cliff
    in_pytorch: bool


@dataclass(frozen=True)
class Ran:
    """What stock ran on one side. If that was not traced, the nearest trace on its side of every cliff."""

    launches: tuple[tuple[str, int], ...] = ()
    nearest: Trace | None = None


@dataclass(frozen=True)
class Finding:
    cliff: Cliff  # the sighting that shows it best
    sightings: Sequence[Cliff]
    ran: tuple[Ran, Ran]  # on the low and the high side
    library: Remedy | None
    own_kernel: Remedy | None

    @property
    def weight(self) -> float:
        return max(self.cliff.height, *(each.gain if each else 0 for each in (self.library, self.own_kernel)))


def _remedy(cliff: Cliff, routes: Sequence[str]) -> Remedy | None:
    best = cliff.best_of(routes)
    if best is None or best[1] < _WORTH_NAMING:
        return None
    return Remedy(*best, cliff.is_removed_by(best[1]), timed_route(cliff.low.problem.op, best[0]).in_pytorch)


def _ran(side: Side, machine: Machine, others: Sequence[Cliff]) -> Ran:
    """`others` are the op's cliffs. A trace from across any of them would show the wrong kernels."""
    if launches := next((own.launches for own in machine.cliff_sides if own.problem == side.problem), ()):
        return Ran(launches)

    def is_across(problem: Problem, cliff: Cliff) -> bool:
        least, largest = sorted(map(cliff.axis.code, (problem, side.problem)))
        return not cliff.is_loop and least < cliff.place[1] and largest > cliff.place[0]

    traces = libraries.traces_of(machine.traces, *side.problem.op_and_dtype, STOCK)
    alike = [trace for trace in traces if not any(is_across(trace.problem, cliff) for cliff in others)]
    return Ran(nearest=libraries.nearest(alike, side.problem) if alike else None)


def _finding(
    sightings: Sequence[Cliff], machine: Machine, routes: Sequence[str], others: Sequence[Cliff]
) -> Finding:
    traced = {side.problem for side in machine.cliff_sides if side.launches}
    cliff = next((c for c in sightings if {c.low.problem, c.high.problem} <= traced), sightings[0])
    specs = [timed_route(cliff.low.problem.op, route) for route in routes]
    of_libraries = [spec for spec in specs if spec.library != FUSED and not spec.needs_preference]
    # One that a patch can call comes first, if it is enough.
    library = _remedy(cliff, [spec.name for spec in of_libraries if spec.in_pytorch])
    if not (library and library.removes):
        library = _remedy(cliff, [spec.name for spec in of_libraries])
    own_kernel = _remedy(cliff, [spec.name for spec in specs if spec.library == FUSED])
    ran = _ran(cliff.low, machine, others), _ran(cliff.high, machine, others)
    return Finding(cliff, sightings, ran, library, own_kernel)


def _is_refuted(cliff: Cliff, machine: Machine) -> bool:
    """A loop launches more for a longer batch. One dtype's trace speaks for the others."""
    if not cliff.is_loop:
        return False
    launches = {
        replace(side.problem, dtype=cliff.low.problem.dtype): sum(count for _, count in side.launches)
        for side in machine.cliff_sides
    }
    few, more = (launches.get(side.problem) for side in (cliff.low, cliff.high))
    return bool(few and more and more < 2 * few)


def findings(tasks: Sequence[FitTask], machines: Sequence[Machine]) -> tuple[Finding, ...]:
    """Among the routes of dispatch.json. Those with most to win come first."""
    tasks = [task for task in tasks if task.kind == DISPATCH and task.baseline_is_stock]
    routes = {(task.op, task.dtype): task.routes for task in tasks}
    by_id = {machine.id: machine for machine in machines}
    sightings = (cliff for task in tasks for cliff in cliffs.every_sighting(task.shapes, task.baseline))
    groups = cliffs.grouped(cliff for cliff in sightings if not _is_refuted(cliff, by_id[cliff.machine]))
    by_op = defaultdict(list)
    for first, *_ in groups:
        by_op[first.machine, first.low.problem.op].append(first)
    found = []
    for group in groups:
        machine, problem = group[0].machine, group[0].low.problem
        found.append(
            _finding(group, by_id[machine], routes[problem.op_and_dtype], by_op[machine, problem.op])
        )
    return tuple(sorted(found, key=lambda finding: -finding.weight))
