"""A selection of tables, as kernels that can be put into PyTorch and taken out again."""

from __future__ import annotations

import importlib.util
import sys
import threading
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import torch

from autotune.core.names import CPU, CUDA
from autotune.errors import AutotuneError
from autotune.native import library
from autotune.native.library import Executor, Slot
from autotune.ops.declaration import Op, Operator
from autotune.ops.registry import OPS
from autotune.runtime import backends, deferred, dispatcher, shortcuts, watched_settings
from autotune.runtime.attempts import Attempts, ThreadState
from autotune.runtime.call_timer import CallTimer
from autotune.runtime.choices import Chooser
from autotune.runtime.dispatcher import CHECK
from autotune.runtime.hidden_waits import HiddenWaits
from autotune.runtime.replays import Replays
from autotune.runtime.router import Router
from autotune.runtime.selection import Selection
from autotune.runtime.tally import Tally


class _WhereSignsCancel(threading.local):
    """Whether this thread is inside an operator, such as the pseudo-inverse, that hands no vectors on."""

    is_inside = False

    def around(self, kernel: dispatcher.Override) -> dispatcher.Override:
        def call(*arguments: Any, **keywords: Any) -> Any:
            before, self.is_inside = self.is_inside, True
            try:
                return kernel(*arguments, **keywords)
            finally:
                self.is_inside = before

        return call

    def choosing(self, inside: dispatcher.Override, otherwise: dispatcher.Override) -> dispatcher.Override:
        return lambda *arguments, **keywords: (inside if self.is_inside else otherwise)(
            *arguments, **keywords
        )


def _is_another_librarys(op: Op, key: str) -> bool:
    overloads = (name for operator in op.operators for name in dispatcher.overloads_of(operator.name))
    operators = (*overloads, *op.signs_cancel_in)
    return any(dispatcher.is_overridden(operator, key) for operator in operators)


def _check_installation(selection: Selection) -> None:
    if not dispatcher.is_supported():
        raise AutotuneError("Rerouting needs torch 2.9 or later.", "Upgrade it.")
    is_for_a_gpu = torch.version.cuda and any(each.device == CUDA for each in selection.candidates)
    for name in ("cuda", "nvmath") if is_for_a_gpu else ():
        if not importlib.util.find_spec(name):
            raise AutotuneError(
                f"{sys.executable} has no module {name}.", "Install linalg-autotune in that environment."
            )


class _DeviceRerouting:
    """All that belongs to one kind of device."""

    def __init__(
        self,
        device: str,
        selection: Selection,
        tally: Tally,
        thread: ThreadState,
        compiled: Executor | None,
        *,
        tracing: bool,
    ) -> None:
        self.key, backend = device.upper(), backends.named(device)
        self.chooser = Chooser(backend, selection, tally)
        self.attempts = Attempts(backend, self.chooser, tally, thread)
        wanted = OPS if tracing else self.chooser.ops
        self.left_alone = [op for op in wanted if _is_another_librarys(OPS[op], self.key)]
        taken = [(OPS[op], each) for op in wanted if op not in self.left_alone for each in OPS[op].operators]

        def router(op: Op, operator: Operator, **rest: Any) -> Router:
            return Router(op, operator, backend, self.chooser, self.attempts, **rest)

        def replays(op: Op, operator: Operator) -> Replays | None:
            """None where most calls stay on stock for their signs, since those must go through Python."""
            is_wanted = selection.any_signs or not op.signs_cancel_in
            slot = compiled and is_wanted and compiled.slot(f"aten::{operator.name}", self.key)
            return Replays(op, operator, slot) if slot else None

        # All three are by the operator's name.
        self.routers = {each.name: router(op, each, replays=replays(op, each)) for op, each in taken}
        self.routers_where_signs_cancel = {
            each.name: router(op, each, signs_cancel=True)
            for op, each in taken
            if op.signs_cancel_in and not selection.any_signs and op.name in self.chooser.ops
        }
        self.routers_for_views = {
            each.name: router(op, each)
            for op, each in taken
            if self.routers[each.name].replays and dispatcher.unresolved_views(each.name)
        }
        self._shortcuts = {
            operator: shortcuts.kernel_for(operator, module, backend, self.chooser)
            for op, _ in taken
            for operator, module in op.shortcuts.items()
            if device == CUDA and op.name in self.chooser.ops and not tracing
        }
        self.deferring_check: dispatcher.Override | None = None
        self.slot_of_check: Slot | None = None
        if selection.defers_errors and self.chooser.ops and not dispatcher.is_overridden(CHECK, self.key):
            self.slot_of_check = (
                compiled.slot(f"aten::{CHECK}", self.key, is_by_line=True) if compiled else None
            )
            self.deferring_check = deferred.kernel_for(
                backend, self.chooser.asked_ops, thread, self.slot_of_check
            )

    @property
    def every_router(self) -> list[Router]:
        return [
            *self.routers.values(),
            *self.routers_where_signs_cancel.values(),
            *self.routers_for_views.values(),
        ]

    def overrides(self) -> dict[str, dispatcher.Override]:
        """By operator."""
        found = {name: router.override for name, router in self.routers.items()} | self._shortcuts
        inside = _WhereSignsCancel()
        for name, router in self.routers_where_signs_cancel.items():
            found[name] = inside.choosing(router.override, otherwise=found[name])
            for operator in router.op.signs_cancel_in:
                found[operator] = inside.around(
                    self._shortcuts.get(operator) or dispatcher.stock_releasing_gil(operator)
                )
        if self.deferring_check:
            found[CHECK] = self.deferring_check
        return found

    def overrides_for_conjugated_views(self) -> dict[tuple[str, str], dispatcher.Override]:
        """The small solves read such a view as it is, which saves the dispatcher's copy."""
        return {
            (name, dispatcher.CONJUGATE): dispatcher.before_that_copy(name, self.key, router.offer_conjugated)
            for name, router in self.routers.items()
            if any(spec.is_one_launch and spec.takes_every_form for spec in router.op.routes)
            and not dispatcher.unresolved_views(name)
        }


class Rerouting:
    """Make it while stock is in the dispatcher. From one start to the next it keeps what it has decided."""

    def __init__(
        self, selection: Selection, tally: Tally | None = None, *, tracing: bool = False, timing: bool = False
    ) -> None:
        """With `tracing`, every op on every device is counted, whether a table has it or not.

        With `timing` as well, every call of `torch.linalg` is timed.
        """
        _check_installation(selection)
        self._tally, found = tally or Tally(), library.executor()
        self._compiled = None if timing or isinstance(found, str) else found
        thread = ThreadState(self._compiled.add_bypasses if self._compiled else None)
        self.devices = {
            device: _DeviceRerouting(device, selection, self._tally, thread, self._compiled, tracing=tracing)
            for device in ((CPU, CUDA) if torch.version.cuda else (CPU,))
        }
        self._routers = [router for own in self.devices.values() for router in own.every_router]
        overrides = {
            (name, own.key): each for own in self.devices.values() for name, each in own.overrides().items()
        }
        if CUDA in self.devices and not tracing:
            overrides |= self.devices[CUDA].overrides_for_conjugated_views()
        self._kernels = self._timed(overrides) if timing else {**overrides, **self._compiled_kernels()}
        for kernel in self._kernels.values():
            dispatcher.hide_from_dynamo(kernel)
        self._watched = [*{name for name, _ in self._kernels}]
        self._registrations = dispatcher.registrations(self._watched)
        self._undo: Callable[[], bool] | None = None

    def _timed(self, overrides: dict[tuple[str, str], dispatcher.Override]) -> dispatcher.Kernels:
        for device, own in self.devices.items():
            if not dispatcher.is_overridden(CHECK, own.key):
                waits = HiddenWaits(
                    device, self._tally, own.deferring_check or dispatcher.stock_releasing_gil(CHECK)
                )
                overrides[CHECK, own.key] = waits.check
                for name, router in own.routers.items():
                    if wait := router.op.hidden_wait:
                        overrides[name, own.key] = waits.noting(router, wait)
        return CallTimer(self.devices, self._tally).around(overrides)

    def _compiled_kernels(self) -> dispatcher.Kernels:
        kernels: dict[tuple[str, str], dispatcher.Override | dispatcher.Compiled] = {}
        for_views: dict[str, dict[str, dispatcher.Override]] = defaultdict(dict)
        for own in self.devices.values():
            for name, router in own.routers.items():
                if router.replays:
                    kernels[name, own.key] = dispatcher.Compiled(router.replays.slot, router.override)
            if own.slot_of_check and own.deferring_check:
                kernels[CHECK, own.key] = dispatcher.Compiled(own.slot_of_check, own.deferring_check)
            for name, router in own.routers_for_views.items():
                for_views[name][own.key] = router.override
        for name, by_key in for_views.items():
            assert self._compiled
            kernel = dispatcher.for_unresolved_views(name, by_key, self._compiled.add_bypasses)
            kernels |= {(name, key): kernel for key in dispatcher.unresolved_views(name)}
        return kernels

    def is_outdated(self) -> bool:
        """Whether another library may have overridden an op, or given one back."""
        is_any_left_alone = any(own.left_alone for own in self.devices.values())
        return is_any_left_alone or dispatcher.registrations(self._watched) != self._registrations

    def _forget(self) -> None:
        for router in self._routers:
            router.forget()

    def start(self) -> None:
        for router in self._routers:
            router.resume()
        for device, own in self.devices.items():
            if own.left_alone:
                names = ", ".join(own.left_alone)
                text = f"autotune leaves {names} on {device} alone, since another library has overridden it."
                own.chooser.warn_once(text, text)
        self._undo = dispatcher.override(self._kernels)
        if self._compiled:
            watched_settings.watch(self._forget)

    def stop(self) -> None:
        if self._undo:
            watched_settings.stop_watching()
            if not self._undo():
                for router in self._routers:
                    router.retire()
        self._undo = None

    def after_fork(self) -> None:
        """Another thread may have held a lock, and the counts are the parent's."""
        for own in self.devices.values():
            own.attempts.lock = threading.RLock()
        self._forget()
