"""Deferred errors: a check of `info` that keeps its finding on the device (docs/using.md)."""

from __future__ import annotations

import atexit
import ctypes
import functools
import multiprocessing.util
import os
import sys
import threading
import traceback
from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from types import CodeType, FrameType
from typing import Any

import torch
from torch import Tensor

from autotune.interruptions import ignoring
from autotune.kernels.arguments import Pointer, Struct, ceil_div
from autotune.kernels.execute import executor
from autotune.kernels.formulas import Tape
from autotune.kernels.kernel import Kernel
from autotune.kernels.plan import Launch, LaunchConfig, Plan
from autotune.native import programs
from autotune.native.library import Slot
from autotune.ops.registry import OPS
from autotune.runtime import dispatcher
from autotune.runtime.attempts import ThreadState
from autotune.runtime.backends import Backend
from autotune.runtime.dispatcher import CHECK
from autotune.runtime.sites import NOT_THE_PROGRAM

MAX_SITES = 4096  # on one device. Calls from further lines wait
_ARGS = Struct("FirstErrorArgs", info="const int*", slot="i64*", flag="int*", count="i64")
BUILD = Kernel("first_error", Path(__file__).with_name("first_error.cu"), _ARGS).build("float32")
_THREADS, _ENTRIES_A_BLOCK, _NO_ERROR = 256, 4096, 2**63 - 1
_MAX_ENTRIES = 2**31


@dataclass(frozen=True)
class _Site:
    """Where a check is made."""

    function: str  # as PyTorch's message names it
    is_matrix: bool
    line: str
    is_in_graph: bool

    def error(self, found: int) -> Exception:
        """Stock's own, for this index and `info`."""
        info = torch.zeros((found >> 32) + 1, dtype=torch.int32, device="cpu")
        info[-1] = ctypes.c_int32(found).value
        try:
            dispatcher.stock_releasing_gil(CHECK)(info, self.function, is_matrix=self.is_matrix)
        except RuntimeError as error:
            origin = "a replay of the graph that was captured" if self.is_in_graph else "the call"
            return type(error)(f"{error} This error was deferred from {origin} at {self.line}.")
        raise AssertionError(f"{self.function} accepts an info of {info[-1]}")


def _plan(inputs: int, count: Any, **fields: Pointer | int) -> Plan:
    config = LaunchConfig(BUILD, ceil_div(count, _ENTRIES_A_BLOCK), _THREADS)
    return Plan(inputs, (), 0, (Launch(config, *_ARGS.pack({"info": Pointer(0), "count": count, **fields})),))


class _Findings:
    """Of one device, which must be current. Each site has a slot there. They last, since a graph may."""

    def __init__(self, backend: Backend, index: int) -> None:
        self.backend, self.index = backend, index
        self.sites: dict[Any, tuple[_Site, Tensor]] = {}
        self._device, tape = backend.kernel_device(index), Tape(1)
        self._codes: dict[int, CodeType] = {}  # whose addresses the compiled executor goes by
        plan = _plan(3, tape.size, slot=Pointer(1), flag=Pointer(2))
        self.launch = executor(plan, self._device, tape, "tensor0.numel()")
        with torch.inference_mode(False), backend.apart_from_the_program():
            self.slots = torch.full((MAX_SITES,), _NO_ERROR, dtype=torch.int64, device=backend.device(index))
            # Kernels set the first at once. The second is for graphs, and nobody reads it.
            self.flags = torch.zeros(
                2, dtype=torch.int32, device="cpu", pin_memory=self.slots.is_cuda
            ).unbind()
            backend.wait(index)
        self.is_ready = ctypes.c_int.from_address(self.flags[0].data_ptr())

    def program(self, info: Tensor, slot: Tensor, code: CodeType) -> list[int]:
        """The same launch for the compiled executor, at any first size of `info`."""
        self._codes[id(code)], tape = code, Tape((*info.shape, 1)[0])
        count: Any = tape.size * info.shape[1:].numel()
        if not 0 < count < _MAX_ENTRIES:  # the tape keeps these conditions
            raise AssertionError("such a check is not deferred")
        flag = self.flags[0].data_ptr()
        plan = _plan(1, count, slot=slot.data_ptr(), flag=flag)
        return programs.for_a_plan(plan, self._device, [info], [0], tape, late_flag=flag)

    def collect(self, *, of_graphs: bool) -> list[Exception]:
        """It waits for the device, and so finds nothing while a graph is captured."""
        if self.backend.is_capturing():
            return []
        with self.backend.apart_from_the_program():
            self.is_ready.value = 0
            self.backend.wait_for_all(self.index)
            errors = []
            for (site, slot), found in zip([*self.sites.values()], self.slots.tolist(), strict=False):
                if found != _NO_ERROR and (of_graphs or not site.is_in_graph):
                    errors.append(site.error(found))
                    slot.fill_(_NO_ERROR)
            self.backend.wait(self.index)
            return errors


class _Process:
    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.findings: dict[tuple[str, int], _Findings] = {}
        self.errors: deque[Exception] = deque()  # found, and not yet raised

    def findings_of(self, backend: Backend, index: int) -> _Findings:
        with self.lock:
            if (backend.name, index) not in self.findings:
                if not self.findings:
                    _report_at_exit()
                self.findings[backend.name, index] = _Findings(backend, index)
            return self.findings[backend.name, index]

    def collect(self, *findings: _Findings, of_graphs: bool) -> None:
        with self.lock:
            for each in findings:
                self.errors += each.backend.run(
                    each.index, functools.partial(each.collect, of_graphs=of_graphs), ()
                )

    def raise_first(self) -> None:
        with self.lock:
            if self.errors:
                for each in self.findings.values() if len(self.errors) > 1 else ():
                    each.is_ready.value = 1  # so that the next check raises the next
                raise self.errors.popleft()


_process = _Process()
os.register_at_fork(after_in_child=_process.__init__)  # type: ignore[misc]


def check_errors() -> None:
    _process.collect(*_process.findings.values(), of_graphs=True)
    _process.raise_first()


def _print_the_rest() -> bool:
    _process.collect(*_process.findings.values(), of_graphs=True)
    has_errors = bool(_process.errors)
    while _process.errors:
        traceback.print_exception(_process.errors.popleft())
    return has_errors


def _report_at_exit() -> None:
    def in_a_program() -> None:
        """Python ignores an exception here. The C library sets the status, once Python has ended."""
        if _print_the_rest():
            libc = ctypes.CDLL(None)
            for function, argument in ((libc._exit, 1), (libc.fflush, 0)):
                libc["__cxa_atexit"](function, ctypes.c_void_p(argument), None)

    def in_a_worker() -> None:
        """multiprocessing may end a process without `atexit`."""
        if _print_the_rest():
            sys.stdout.flush()
            sys.stderr.flush()
            os._exit(1)

    atexit.register(in_a_program)
    if multiprocessing.parent_process():
        multiprocessing.util.Finalize(None, in_a_worker, exitpriority=-100)


def kernel_for(
    backend: Backend, ops: Iterable[str], thread: ThreadState, compiled: Slot | None
) -> Callable[..., None]:
    """What stands in for PyTorch's check, which it defers for these ops."""
    on_stock = dispatcher.stock_releasing_gil(CHECK)
    deferrable = {function for op in ops for function in OPS[op].checked_by}

    def note(info: Tensor, function: str, is_matrix: bool, caller: FrameType | None) -> _Findings | None:
        """None if the check must wait after all."""
        index, is_in_graph, frame = info.get_device(), backend.is_capturing(), caller
        while frame and frame.f_code.co_filename.startswith(NOT_THE_PROGRAM):
            frame = frame.f_back
        findings = _process.findings.get((backend.name, index)) or _process.findings_of(backend, index)
        key = function, is_matrix, is_in_graph, frame and frame.f_code.co_filename, frame and frame.f_lineno
        if key not in findings.sites:
            with _process.lock, torch.inference_mode(False):
                if len(findings.sites) >= MAX_SITES:
                    return None
                line = "{}, line {}".format(*key[-2:]) if frame else "a backward pass"
                site = _Site(function, is_matrix, line, is_in_graph)
                findings.sites.setdefault(key, (site, findings.slots[len(findings.sites)]))
        slot = findings.sites[key][1]
        if compiled and frame and frame is caller and not is_in_graph and compiled.wants_program():
            compiled.add(findings.program(info, slot, frame.f_code))
        findings.launch(info, slot, findings.flags[is_in_graph])
        return findings

    def check(info: Tensor, function: str, *, is_matrix: bool) -> None:
        findings, is_plain = None, 0 < info.numel() < _MAX_ENTRIES and info.is_contiguous()
        # A route counts on its own calls' errors, and would take an earlier one for its own.
        if function in deferrable and is_plain and not thread.in_route:
            given = info, function, is_matrix, sys._getframe().f_back
            with ignoring(Exception):  # as when a capture comes before any warm-up
                findings = backend.run(info.get_device(), note, given)
        if findings is None:
            on_stock(info, function, is_matrix=is_matrix)
        elif findings.is_ready.value and not backend.is_capturing():
            _process.collect(findings, of_graphs=False)
            _process.raise_first()

    return check
