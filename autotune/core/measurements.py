"""What a sweep records. `measurements_file` stores it."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from autotune.core.problem import Problem
from autotune.core.workload import WorkloadItem

# A cell's status.
OK = "ok"
DROPPED = "dropped"  # stopped early as hopeless: the route is at least this slow
WRONG = "wrong"
FAILED = "failed"
UNSUPPORTED = "unsupported"
UNSTEADY = "unsteady"  # the probes before and after kept disagreeing
OUT_OF_MEMORY = "out_of_memory"
TIMED = (OK, DROPPED)
FAULTY = (WRONG, FAILED, OUT_OF_MEMORY)
UNUSABLE = (*FAULTY, UNSUPPORTED)

# What disturbed a cell's timing.
BUSY_GPU, THROTTLED, BUSY_HOST, SLOW_REFERENCE = DISTURBANCES = (
    "busy_gpu",
    "throttled",
    "busy_host",
    "slow_reference",
)
DISTURBED_BECAUSE = {
    BUSY_GPU: "another process was using the GPU",
    THROTTLED: "the GPU was throttled",
    BUSY_HOST: "other processes were taking the CPU",
    SLOW_REFERENCE: "the reference shape ran slow",
}

# What a cell is for.
FIT = "fit"
SCORE = "score"
SENTINEL = "sentinel"

# Where a machine's timings come from.
MEASURED = "measured"
REPLAYED = "replayed"
IMPORTED = "imported"


# The history of workers that force each state by allocation. Its cells read `pinned:fast` or `pinned:slow`.
PINNED = "pinned"


def handles_in(history: str) -> int | None:
    """K, for a history that is written `handles:K`."""
    match = re.fullmatch(r"handles:([1-9]\d*)", history[:20])
    return int(match[1]) if match else None


@dataclass(frozen=True)
class Unavailable:
    """Why the survey left a route out on every shape."""

    status: str  # as a cell's, or empty if a file gives none
    detail: str

    def __str__(self) -> str:
        return f"{self.status}: {self.detail}" if self.status else self.detail


# One of the machine's notes explains it for all such routes together.
NO_MAGMA = Unavailable(UNSUPPORTED, "this PyTorch cannot reach the MAGMA routine that it needs")


@dataclass(frozen=True, slots=True)
class Cell:
    problem: Problem
    route: str
    history: str
    round: int = 0
    machine: str = ""
    samples: tuple[float, ...] = ()  # microseconds
    probes: tuple[float, ...] = ()  # microseconds, before and after
    state: str | None = None
    status: str = OK
    use: str = FIT
    note: str = ""
    seconds: float = 0.0  # this cell's share of the budget, checks and warm-up included
    reference_us: float | None = None  # the slower reading of the reference shape, before or after
    disturbed: str | None = None
    at_s: float | None = field(default=None, compare=False)  # the budget that was spent when it ended
    card: str = field(default="", compare=False)  # which of several like cards timed it

    @property
    def pinned(self) -> bool:
        return self.history.startswith(f"{PINNED}:")

    @property
    def identity(self) -> tuple[Problem, str, str, int, str]:
        return self.problem, self.route, self.history, self.round, self.use


@dataclass(frozen=True, slots=True)
class Trace:
    """The libraries whose LU and solve kernels one call launched."""

    problem: Problem
    route: str
    libraries: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class CliffSide:
    """A problem beside what may be a cliff in stock's time, and what stock launched on it."""

    problem: Problem
    launches: tuple[tuple[str, int], ...] = ()  # each kernel's name and count, by the time that it took


@dataclass(frozen=True)
class Machine:
    id: str
    fingerprint: Mapping[str, str]
    origin: str = MEASURED
    command: str = ""  # repeats the sweep; for imported timings, the file's name
    unavailable: Mapping[str, Unavailable] = field(default_factory=dict)  # by the route's label
    traces: tuple[Trace, ...] = ()
    kernels: Mapping[str, Sequence[str]] = field(default_factory=dict)  # route: names
    notes: tuple[str, ...] = ()  # what a reader had to assume, or the survey has to say
    faults: tuple[Cell, ...] = ()  # routes that crashed or hung in the survey
    waiting_plug_ins: tuple[str, ...] = ()  # by label; a program may take them only where stock waits too
    cliff_sides: tuple[CliffSide, ...] = ()

    @property
    def name(self) -> str:
        return self.fingerprint.get("gpu") or self.fingerprint.get("cpu") or "an unnamed machine"


@dataclass(frozen=True)
class Measurements:
    machines: tuple[Machine, ...]
    cells: tuple[Cell, ...] = ()
    plan: Mapping[str, Any] | None = None  # None where `fit` copied the cells from its sources
    seed: int = 0
    search: str = "full"  # the size of the fit's search: "full" or "small"
    workload: tuple[WorkloadItem, ...] = ()  # what the sweep was asked to tune first

    def swept_cells(self) -> list[Cell]:
        """With the surveys' faults, and without a timings file's rows, whose gaps its writer knows."""
        swept = {machine.id for machine in self.machines if machine.origin != IMPORTED}
        faults = [replace(cell, machine=machine.id) for machine in self.machines for cell in machine.faults]
        return faults + [cell for cell in self.cells if cell.machine in swept]

    def machine_names(self) -> dict[str, str]:
        """By id. Machines with the same card are told apart by that id."""
        names = [machine.name for machine in self.machines]
        return {m.id: m.name if names.count(m.name) == 1 else f"{m.name} ({m.id})" for m in self.machines}


def merge(sources: Sequence[Measurements]) -> Measurements:
    """Several sources as one. Like machines stay apart, since their hosts may differ in speed."""
    if len(sources) == 1:
        return sources[0]
    machines: dict[str, Machine] = {}
    cells: list[Cell] = []
    for source in sources:
        renamed = {}
        for machine in source.machines:
            name, copy = machine.id, 1
            while name in machines:
                copy += 1
                name = f"{machine.id}-{copy}"
            machines[name], renamed[machine.id] = replace(machine, id=name), name
        cells += [replace(cell, machine=renamed[cell.machine]) for cell in source.cells]
    search = "full" if any(source.search == "full" for source in sources) else "small"
    workload = tuple(dict.fromkeys(item for source in sources for item in source.workload))
    return Measurements(tuple(machines.values()), tuple(cells), search=search, workload=workload)
