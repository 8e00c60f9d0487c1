"""A runner that answers from a recorded sweep, on a clock that moves by what each cell once took."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from functools import partial
from itertools import product
from typing import Any

from autotune.core.axes import NRHS, SAME_AS_N, Size
from autotune.core.boxes import Box
from autotune.core.measurements import FIT, PINNED, REPLAYED, Cell, Machine, Measurements
from autotune.core.names import CPU, CUDA, DTYPES, IN_PYTORCH
from autotune.core.problem import Problem, axes_of
from autotune.core.workload import WorkloadItem
from autotune.errors import FileError, UsageError
from autotune.ops.registry import OPS, OWN_NAMES, unknown_route
from autotune.ops.route_spec import RouteSpec
from autotune.plan.job import Job
from autotune.plan.plan import MAX_BUDGET_S, Plan
from autotune.storage.files import with_tuples


def _is_list_of(kind: type, values: Any) -> bool:
    return isinstance(values, list | tuple) and all(type(value) is kind for value in values)


_IS_SOUND: dict[str, Callable[[Any], bool]] = {
    "device": lambda value: value in (CUDA, CPU),
    "budget_s": lambda value: type(value) in (int, float) and 0 < value <= MAX_BUDGET_S,
    "seed": lambda value: type(value) is int and 0 <= value <= 2**31,
    "workload": lambda value: value is None or isinstance(value, str),
    "pairs": lambda pairs: (
        isinstance(pairs, list | tuple)
        and all(_is_list_of(str, p) and len(p) == 2 and p[0] in OPS and p[1] in DTYPES for p in pairs)
    ),
    **dict.fromkeys(("ops", "dtypes"), lambda names: _is_list_of(str, names) and bool(names)),
    **dict.fromkeys(("routes", "histories"), partial(_is_list_of, str)),
    **dict.fromkeys(("sizes", "batches", "nrhs"), partial(_is_list_of, int)),
}


def recorded_choices(recording: Measurements) -> dict[str, Any]:
    """The recorded plan, as the defaults for a replay's."""
    recorded = recording.plan or {}
    choices = {key: value for key, value in with_tuples(recorded).items() if key in _IS_SOUND}
    for key, value in choices.items():
        if not _IS_SOUND[key](value):
            raise FileError(
                f"Line 1 of the recording is damaged: its plan has {value!r:.40} for {key}.",
                "Restore the file from a copy, or use `autotune fit`, which needs no plan.",
            )
    return {**choices, "plugged": _plug_ins(recording, choices)}


def on_a_workload(recording: Measurements, plan: Plan, items: Sequence[WorkloadItem]) -> list[str]:
    """What a replay cannot do for these calls. It is refused if it has none of their ops and dtypes."""
    recorded = {cell.problem for cell in recording.cells if cell.use == FIT}
    pairs = {problem.op_and_dtype for problem in recorded} & set(product(plan.ops, plan.dtypes))
    lacking = sorted(
        {" ".join(item.problem.op_and_dtype) for item in items if item.problem.op_and_dtype not in pairs}
    )
    covered = [item.problem for item in items if item.problem.op_and_dtype in pairs]
    if items and not covered:
        raise UsageError(
            f"The workload calls {', '.join(lacking)}, and this replay has no timings of them.",
            "Choose another recording or other --ops and --dtypes, or time the workload with --gpu 0.",
        )
    untimed = sum(problem not in recorded for problem in covered)
    return [
        *[f"This replay leaves out the workload's calls of {', '.join(lacking)}."] * bool(lacking),
        *[f"{untimed} of the workload's problems were not recorded, so they get only the general rules."]
        * bool(untimed),
    ]


def _plug_ins(recording: Measurements, choices: dict[str, Any]) -> tuple[RouteSpec, ...]:
    """Stand-ins, whose limits are as far as they were timed."""
    timed: dict[tuple[str, str], list[Problem]] = defaultdict(list)
    for cell in recording.cells:
        timed[cell.route, cell.problem.op].append(cell.problem)
    asked = product(choices.get("routes", ()), choices.get("ops", ()))
    specs = []
    for name, op in dict.fromkeys([*timed, *asked]):
        if name not in OWN_NAMES:
            sizes = [axis for axis in axes_of(timed[name, op]) if isinstance(axis, Size)]
            spec = unknown_route(name, op, choices.get("device", CUDA))
            specs.append(replace(spec, limits=Box.around(timed[name, op], sizes)))
    return tuple(specs)


class ReplayRunner:
    host = ""

    def __init__(self, recording: Measurements, plan: Plan) -> None:
        self._machine = replace(recording.machines[0], origin=REPLAYED)
        self._elapsed = 0.0
        self._cells: dict[tuple[Problem, str, str], list[Cell]] = defaultdict(list)
        self._problems: dict[str, dict[Problem, None]] = defaultdict(dict)  # in the order recorded
        for cell in recording.cells:
            self._cells[cell.problem, PINNED if cell.pinned else cell.history, cell.use].append(cell)
            self._problems[cell.use][cell.problem] = None
        _check_recorded(plan, [cell for cell in recording.cells if cell.use == FIT])

    def elapsed(self) -> float:
        return self._elapsed

    def identify(self, deadline: float) -> Machine:
        return self._machine

    def adopt(self, machine: Machine) -> None:
        """The recording has its own survey."""

    def survey(self, deadline: float) -> Machine:
        return self._machine

    def run(self, job: Job, deadline: float) -> list[Cell]:
        """Every recorded round at once, and never twice: a repeat would pass for a confirmation."""
        recorded = self._cells[job.problem, job.history, job.use]
        cells = [cell for cell in recorded if cell.route in job.routes]
        recorded[:] = [cell for cell in recorded if cell.route not in job.routes]
        self._elapsed += sum(cell.seconds for cell in cells)
        return cells

    def recorded(self, use: str) -> Collection[Problem]:
        return self._problems[use]

    def end_process(self) -> None:
        """There is none."""

    def close(self) -> None:
        """Nothing is open."""


def _check_recorded(plan: Plan, cells: list[Cell]) -> None:
    for flag, asked, recorded in (
        ("--ops", plan.ops, {cell.problem.op for cell in cells}),
        ("--dtypes", plan.dtypes, {cell.problem.dtype for cell in cells}),
        ("--sizes", plan.sizes, {cell.problem.n for cell in cells}),
        ("--batches", plan.batches, {cell.problem.batch for cell in cells}),
        (
            "--nrhs",
            [value for value in plan.nrhs if value != SAME_AS_N],
            {NRHS.code(cell.problem) or 1 for cell in cells},
        ),
        (
            "--routes",
            [name for name in plan.routes if name != IN_PYTORCH],
            {cell.route for cell in cells},
        ),
        ("--histories", plan.histories, {cell.history for cell in cells if not cell.pinned}),
    ):
        missing = [str(value) for value in asked if value not in recorded]
        if missing:
            offered = ", ".join(map(str, sorted(recorded)))
            raise UsageError(
                f"The recording has no grid for {flag} {','.join(missing)}, and a replay invents none.",
                f"It has {offered}." if offered else f"Leave {flag} out.",
            )
