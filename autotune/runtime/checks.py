"""Which routes have passed their check on one device, and which this machine has rejected."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from autotune.core.lesson import Lesson
from autotune.core.problem import Problem
from autotune.errors import CAPTURING, LeftToStockError, WrongRouteError
from autotune.ops import plugins
from autotune.ops.checking import against_stock
from autotune.ops.route_spec import RouteSpec
from autotune.ops.running.routes import Route
from autotune.runtime.backends import Backend
from autotune.storage import lesson_file


@dataclass
class Memory:
    """What a process keeps, however often it calls `enable`."""

    passed: set[Hashable] = field(default_factory=set)
    warnings: dict[Hashable, str | None] = field(default_factory=dict)  # None unless the route is rejected


memory = Memory()


class Checks:
    def __init__(self, backend: Backend, index: int, on_rejection: Callable[[], None]) -> None:
        self._backend, self._index, self._on_rejection = backend, index, on_rejection
        self._fingerprint = backend.fingerprint(index)
        self._folder = lesson_file.folder_for(self._fingerprint)

    def _key(self, spec: RouteSpec, about: Hashable) -> Hashable:
        """A notebook may register another function under a plug-in's name."""
        code = None if spec.is_own else plugins.serial_number(spec)
        return self._folder, spec.name, code, about

    def _path(self, spec: RouteSpec, problem: Problem) -> Path:
        return self._folder / lesson_file.name_for_rejection(spec.name, problem)

    def _note(self, spec: RouteSpec, problem: Problem, wrong: str, path: Path | None) -> None:
        text = f"The route {spec.name} failed its check on {problem}, and is not used: {wrong}."
        text += " Please report it, with the output of `autotune doctor`." * spec.is_own
        text += f" To have it checked again, delete {path}." * bool(path)
        memory.warnings[self._key(spec, problem.op_and_dtype)] = text

    def warning_if_rejected(self, spec: RouteSpec, problem: Problem) -> str | None:
        """At any size of this op and dtype, by this process or an earlier one."""
        if (key := self._key(spec, problem.op_and_dtype)) not in memory.warnings:
            stored = lesson_file.read(path := self._path(spec, problem))
            if stored and spec.name in stored.rejected:
                self._note(spec, stored.problem, stored.rejected[spec.name], path)
        return memory.warnings.setdefault(key, None)

    def reject(self, spec: RouteSpec, problem: Problem, wrong: str, *, is_stored: bool = True) -> None:
        path = self._path(spec, problem) if is_stored else None
        self._note(spec, problem, wrong, path)
        self._on_rejection()
        if path:
            lesson_file.write(path, Lesson(problem, None, {}, {spec.name: wrong}), self._fingerprint)

    def run(self, spec: RouteSpec, problem: Problem, stock: Callable[..., Any], route: Route) -> None:
        """With the device current. It raises unless the route has passed, now or before."""
        backend, small = self._backend, against_stock.small_problem(spec, problem)
        if (key := self._key(spec, small)) in memory.passed:
            return
        if backend.is_capturing():
            raise LeftToStockError(CAPTURING)
        if backend.is_short_of_memory(self._index):
            raise MemoryError("there is no room for the check")
        try:
            with backend.apart_from_the_program():
                against_stock.check(spec, small, backend.device(self._index), route.call, stock)
        except WrongRouteError as wrong:
            # Each process checks a plug-in anew, so its author need not delete a file after mending it.
            self.reject(spec, small, str(wrong), is_stored=spec.is_own)
            raise
        memory.passed.add(key)
