"""Parent side of a bench: each shape goes to PyTorch's process, and then to each peer's."""

from __future__ import annotations

import importlib.util
import os
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from autotune.bench import figures, shapes
from autotune.core.names import ANY, CPU, CUDA, DEFAULT_OP, STOCK
from autotune.core.problem import Problem
from autotune.core.workload import WorkloadItem
from autotune.errors import AutotuneError
from autotune.gpu import outside
from autotune.ops import stock
from autotune.ops.declaration import Function
from autotune.ops.registry import FUNCTIONS, OPS
from autotune.plan.plan import Plan, fits_in_limit
from autotune.runtime.selection import Selection
from autotune.workers.processes import Worker, WorkerLostError

FORMAT, VERSION = "autotune-bench", 2  # version 1 lacks "other_ops" and "lessons"
PEERS = {CUDA: ("cupy", "jax"), CPU: ("numpy",)}
MAX_SHAPES = 1000  # drawn, and again from a workload
PEER_SHAPES = 40  # of an op other than the default. JAX compiles anew for each
_TIMEOUT_S = 180.0
_MAX_RESTARTS = 3

Row = dict[str, Any]


@dataclass(frozen=True)
class Case:
    problem: Problem
    has_peers: bool = False
    through: str | None = None  # a function of `torch.linalg` that is timed in place of the op's own


class _Peer:
    """One that fails loses that shape, and gets a new process."""

    def __init__(self, name: str, gpu: int, notes: list[str]) -> None:
        self.name, self._gpu, self._notes = name, gpu, notes
        self.version: str | None = None
        self._starts = 0
        self._start()

    def _start(self) -> None:
        self._starts += 1
        self._worker = Worker("autotune.bench.peers") if self._starts <= _MAX_RESTARTS else None

    def open(self) -> None:
        if self._worker:
            try:
                self._worker.wait_until_ready(_TIMEOUT_S)
                self.version = self._worker.ask("open", self.name, self._gpu, timeout=_TIMEOUT_S)
            except WorkerLostError as lost:
                self._notes.append(f"{self.name} is installed, but could not start: {lost.reason}.")
                self._worker = None

    def measure(self, problem: Problem) -> float | None:
        try:
            return self._worker.ask("measure", problem, timeout=_TIMEOUT_S) if self._worker else None
        except WorkerLostError as lost:
            self._notes.append(f"{self.name} failed on {problem}: {lost.reason}.")
            self._start()
            self.open()
            return None

    def end(self) -> None:
        if self._worker:
            self._worker.end()


class Team:
    """PyTorch's process, and those of any peers."""

    def __init__(self, peers: Sequence[_Peer] = ()) -> None:
        self.pytorch, self.peers = Worker("autotune.bench.worker"), peers

    def close(self) -> None:
        self.pytorch.end()
        for peer in self.peers:
            peer.end()

    def ask(self, request: str, *arguments: object) -> Any:
        try:
            self.pytorch.wait_until_ready(_TIMEOUT_S)
            return self.pytorch.ask(request, *arguments, timeout=_TIMEOUT_S)
        except WorkerLostError as lost:
            at = f" at {arguments[0]}" if arguments and isinstance(arguments[0], Problem) else ""
            raise AutotuneError(
                f"The bench stopped{at}: {lost.reason}.",
                "Free the device, or check it with `autotune doctor`.",
            ) from None

    def row(self, case: Case) -> Row:
        problem = case.problem
        row = self.ask("measure", problem, shapes.modes_for(problem.op), case.through)
        peers = {peer.name: peer.measure(problem) for peer in self.peers if case.has_peers}
        return {**problem.record, **row, "peers_us": peers} | (
            {"through": case.through} if case.through else {}
        )


def _name_of(table: str) -> str:
    """Outside the current folder only the last two parts, since people post this output."""
    relative = Path(os.path.relpath(table))
    return str(Path(*relative.parts[-2:]) if os.pardir in relative.parts else relative)


def _drawn_cases(op: str, count: int, plan: Plan, through: Function | None = None) -> list[Case]:
    problems = shapes.drawn_for(op, count, plan.seed, plan.device)
    if through:
        return [Case(problem.with_values(through.setting), through=through.name) for problem in problems]
    return [Case(p, bool(OPS[op].peers) and index < PEER_SHAPES) for index, p in enumerate(problems)]


def run(
    plan: Plan,
    selection: Selection,
    count: int,
    items: Sequence[WorkloadItem],
    announce: Callable[[str], None],
    functions: Sequence[str] = (),
) -> dict[str, Any]:
    """A document with every median, and the figures that they come to. `functions` are timed too."""
    notes = list(selection.warnings)
    drawn = shapes.drawn(count, plan.seed, plan.device) if DEFAULT_OP in plan.ops else []
    others = [case for op in plan.ops if op != DEFAULT_OP for case in _drawn_cases(op, count, plan)]
    through = [
        case
        for op, own in map(FUNCTIONS.__getitem__, functions)
        for case in _drawn_cases(op.name, count, plan, own)
    ]
    installed_stock = stock.on_machine(outside.torch_build())
    by_weight = sorted(items, key=lambda item: -item.likely_us)
    within = (item.problem for item in by_weight if fits_in_limit(item.problem))
    asked = [p for p in within if plan.device == CPU or not installed_stock.fails_on_size(p)][:MAX_SHAPES]
    if len(asked) < len(items):
        left_out = len(items) - len(asked)
        notes.append(
            f"{left_out} of the workload's problems are left out: past a limit, or too large for stock."
        )
    cases = [*(Case(problem, problem.op == DEFAULT_OP) for problem in (*drawn, *asked)), *others, *through]
    wanted = PEERS[plan.device] if any(case.has_peers for case in cases) else ()
    installed = [name for name in wanted if importlib.util.find_spec(name)]
    notes += [f"{name} is not installed." for name in wanted if name not in installed]
    with closing(Team([_Peer(name, plan.gpu, notes) for name in installed])) as team:
        announce("starting")
        fingerprint = team.ask("open", plan, selection)
        for peer in team.peers:
            peer.open()
        rows = []
        for done, case in enumerate(cases):
            if done % 20 == 0:
                announce(f"shape {done + 1} of {len(cases)}")
            rows.append(team.row(case))
        announce("apparent losses again, and the cost of passing a call on")
        for _ in range(figures.CONFIRMING_ROUNDS):
            for case, row in zip(cases, rows, strict=True):
                if modes := figures.apparent_losses(row):
                    row.setdefault("again_us", []).append(
                        team.ask("measure_again", case.problem, modes, case.through)
                    )
        passing = [cost for op in OPS for cost in team.ask("passing_costs", op)]
        notes += team.ask("faults")
        lessons = team.ask("lessons")
    if slow := sum(not row["fast_state"] for row in rows):
        notes.append(
            f"On {slow} shapes MAGMA could not be brought to the fast state, which flatters the table."
        )
    document = {
        "format": FORMAT, "version": VERSION, "fingerprint": fingerprint, "seed": plan.seed,
        "tables": [_name_of(each.source) for each in selection.candidates],
        "peers": {peer.name: peer.version for peer in team.peers if peer.version}, "notes": notes,
        "shapes": rows[: len(drawn)], "workload": rows[len(drawn) : len(drawn) + len(asked)],
        "other_ops": rows[len(drawn) + len(asked) : len(rows) - len(through)],
        "functions": rows[len(rows) - len(through) :], "signs": ANY if selection.any_signs else STOCK,
        "passed_on": passing, "lessons": lessons,
    }  # fmt: skip
    return {**document, "figures": figures.of(document)}
