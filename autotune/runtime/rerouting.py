"""A selection of tables, as kernels that can be put into PyTorch and taken out again."""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from autotune.core.problem import Problem
from autotune.ops import catalog
from autotune.runtime import backends, dispatcher
from autotune.runtime.calls import OVERLOADS
from autotune.runtime.router import Router
from autotune.runtime.selection import Selection
from autotune.runtime.tally import Line, Tally

_CHECK = "_linalg_check_errors"


class Rerouting:
    def __init__(self, selection: Selection, tally: Tally | None = None, *, tracing: bool = False) -> None:
        """With `tracing`, every op on every device is counted, whether a table has it or not."""
        self._tally, self._tracing = tally or Tally(), tracing
        self.routers = {
            device: Router(backends.named(device), selection, self._tally)
            for device in (catalog.CPU, *[catalog.CUDA] * bool(torch.version.cuda))
        }
        self._undo: Callable[[], None] | None = None

    def start(self) -> None:
        kernels = {}
        for device, router in self.routers.items():
            key = device.upper()
            for op in catalog.OPS if self._tracing else router.chooser.ops:
                kernels[OVERLOADS[op].name, key] = router.kernel(OVERLOADS[op])
            if self._tracing:
                inverse = OVERLOADS["inv"].name, key
                kernels[inverse], kernels[_CHECK, key] = self._noting_waits(device, kernels[inverse])
        self._undo = dispatcher.override(kernels)

    def stop(self) -> None:
        if self._undo:
            self._undo()
        self._undo = None

    def _noting_waits(self, device: str, inverse: dispatcher.Kernel) -> tuple[dispatcher.Kernel, ...]:
        """`linalg.inv` is `inv_ex` and then a check of `info` on the host, which is the wait."""
        check, last = dispatcher.stock_without_gil(_CHECK), dict[int, Problem | str]()  # by thread

        def noting_inverse(matrices: Tensor, **options: Any) -> Any:
            last[threading.get_ident()] = OVERLOADS["inv"].problem((matrices,), options)
            return inverse(matrices, **options)

        def noting_check(info: Tensor, caller: str, **options: Any) -> None:
            problem = last.pop(threading.get_ident(), "")
            if caller == "linalg.inv" and not isinstance(problem, str):
                frame = sys._getframe().f_back
                site = f"{frame.f_code.co_filename}:{frame.f_lineno}" if frame else "outside Python"
                self._tally.count_of(Line("inv", device, problem, site=site))[0] += 1
            check(info, caller, **options)

        return noting_inverse, noting_check
