"""For `autotune trace`: the places where a program waits for `info`."""

from __future__ import annotations

import threading
from typing import Any

from torch import Tensor

from autotune.core.problem import Problem
from autotune.ops.declaration import HiddenWait
from autotune.runtime import dispatcher
from autotune.runtime.router import Router
from autotune.runtime.sites import program_line
from autotune.runtime.tally import Line, Tally


class HiddenWaits:
    """A function that waits runs its op, and then `check`."""

    def __init__(self, device: str, tally: Tally, check: dispatcher.Override) -> None:
        self._device, self._tally, self._check = device, tally, check
        self._latest: dict[int, tuple[HiddenWait, Problem | str]] = {}  # by thread

    def noting(self, router: Router, wait: HiddenWait) -> dispatcher.Override:
        override = router.override

        def call(*arguments: Any, **keywords: Any) -> Any:
            self._latest[threading.get_ident()] = wait, router.reader.problem_of(arguments, keywords)
            return override(*arguments, **keywords)

        return call

    def check(self, info: Tensor, caller: str, **keywords: Any) -> None:
        wait, problem = self._latest.pop(threading.get_ident(), (None, ""))
        if wait and caller == wait.function and isinstance(problem, Problem):
            self._tally.count_of(Line(problem.op, self._device, problem, site=program_line()))[0] += 1
        self._check(info, caller, **keywords)
