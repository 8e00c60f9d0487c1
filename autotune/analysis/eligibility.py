"""Which of the timed routes a program may take.

The run time refuses a route that would wait where stock does not, or answer otherwise (docs/guarantees.md).
Such a call goes to stock. So a table for programs is fitted, and judged, among the other routes alone.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable
from dataclasses import replace

from autotune.analysis.timings import Shape
from autotune.core.fingerprint import device_of
from autotune.core.measurements import IMPORTED, Machine
from autotune.core.names import DISPATCH, IN_PYTORCH, PREFERENCES
from autotune.core.problem import Problem
from autotune.core.table import Table
from autotune.ops import stock
from autotune.ops.registry import OPS, routes_of, unknown_route
from autotune.ops.route_spec import RouteSpec


def is_for_programs(kind: str, asked_routes: Collection[str]) -> bool:
    """Rules that go into PyTorch itself may choose any of their routes."""
    return kind == DISPATCH and IN_PYTORCH not in asked_routes


class Eligibility:
    def __init__(self, machines: Iterable[Machine] = ()) -> None:
        """Nothing can be ruled out for a machine whose PyTorch is not known, as in a timings file."""
        self._machines = {
            machine.id: machine
            for machine in machines
            if machine.origin != IMPORTED and "torch" in machine.fingerprint
        }
        self._stock = {
            name: stock.on_machine(machine.fingerprint) for name, machine in self._machines.items()
        }
        self._specs: dict[tuple[str, str, str], RouteSpec] = {}

    def _spec(self, machine: str, op: str, route: str) -> RouteSpec:
        if (machine, op, route) not in self._specs:
            device = device_of([self._machines[machine].fingerprint])
            plug_in = unknown_route(route, op, device)
            plug_in = replace(plug_in, waits=plug_in.label in self._machines[machine].waiting_plug_ins)
            self._specs[machine, op, route] = routes_of(op, device).get(route, plug_in)
        return self._specs[machine, op, route]

    def _refuses(self, machine: str, route: str, problem: Problem) -> bool:
        if route in PREFERENCES or machine not in self._machines or problem.op not in OPS:
            return False  # a preference competes only where the user has named it as the baseline
        return (
            self._stock[machine].why_ineligible(self._spec(machine, problem.op, route), problem) is not None
        )

    def allows(self, route: str, problem: Problem) -> bool:
        """On every machine."""
        return not any(self._refuses(machine, route, problem) for machine in self._machines)

    def marked(self, shapes: Iterable[Shape], routes: Collection[str]) -> list[Shape]:
        """Each with those of these routes that its own machine's programs may not take."""
        return [
            replace(
                shape,
                ineligible=frozenset(r for r in routes if self._refuses(shape.machine, r, shape.problem)),
            )
            for shape in shapes
        ]


def for_table(table: Table, machines: Iterable[Machine]) -> Eligibility:
    """To judge a table by timings from these machines."""
    return Eligibility(machines if is_for_programs(table.kind, table.fit_options.get("routes") or ()) else ())
