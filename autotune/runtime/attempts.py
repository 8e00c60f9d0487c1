"""Running a chosen route for a program. Whatever goes wrong there, the call can still go to stock."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch

from autotune.errors import (
    CAPTURING,
    FLAGGED,
    LeftToStockError,
    PastLimitError,
    WrongRouteError,
    describe,
    is_out_of_memory,
)
from autotune.interruptions import raise_if_from_signal_handler
from autotune.ops.running import routes
from autotune.ops.running.routes import Route
from autotune.runtime.backends import Backend
from autotune.runtime.choices import Choice, Chooser, Target
from autotune.runtime.tally import Tally

# No failure is taken to last for good. A route rests after one, for twice as long each time in a row.
FIRST_REST_S, LONGEST_REST_S = 1.0, 600.0
# PyTorch's words under `set_sync_debug_mode("error")`.
_SYNC_REFUSED = "called a synchronizing CUDA operation"


class ThreadState(threading.local):
    in_route = False  # a route's own calls go to stock, on every device

    def __init__(self, add_bypasses: Callable[[int], None] | None = None) -> None:
        """That function tells the compiled executor."""
        self._add_bypasses = add_bypasses

    def set_in_route(self, in_route: bool) -> None:
        change, self.in_route = in_route - self.in_route, in_route
        if self._add_bypasses:
            self._add_bypasses(change)


class Attempts:
    def __init__(self, backend: Backend, chooser: Chooser, tally: Tally, thread: ThreadState) -> None:
        self._backend, self._chooser, self._tally = backend, chooser, tally
        self.thread = thread
        self.lock = threading.RLock()  # for all that is done once: loading a route, or deciding on a call

    def run(self, choice: Choice, target: Target, given: tuple[Any, ...]) -> Any:
        """None where stock must do it after all."""
        backend, thread, resumes_at = self._backend, self.thread, target.resumes_at
        if resumes_at and time.monotonic() < resumes_at:
            reason: str | None = f"{target.spec.name} failed"
        elif (reason := backend.why_not_now(target.spec)) is None:
            try:
                thread.set_in_route(True)
                if not (target.route or backend.is_capturing()) and backend.is_short_of_memory(target.index):
                    # A library that fails to make a handle may fail stock's next call too.
                    raise MemoryError("there is no room to load the route")
                backend.make_stocks_handles(target.index)
                route = target.route if target.route and not choice.check else self._prepare(choice, target)
                result = backend.run(target.index, route.call, given)
            except Exception as error:
                raise_if_from_signal_handler(error)
                reason = self._after_failure(choice, target, error)
            else:
                if resumes_at:
                    target.rest_s = target.resumes_at = 0.0
                choice.count[0] += 1
                return result
            finally:
                thread.set_in_route(False)
        self._tally.count_of(replace(choice.line, route="", reason=reason or ""))[0] += 1
        return None

    def _prepare(self, choice: Choice, target: Target) -> Route:
        with self.lock:
            target.route = target.route or self._backend.run(
                target.index, routes.load_for_a_program, (target.spec,)
            )
            if choice.check:
                self._backend.run(target.index, choice.check, (target.route,))
                choice.check = None
            return target.route

    def _after_failure(self, choice: Choice, target: Target, error: Exception) -> str:
        label = target.spec.label
        if isinstance(error, LeftToStockError):
            if str(error) == CAPTURING:
                self._chooser.warn_once(
                    (label, CAPTURING),
                    f"The route {label} is not ready for a call that a CUDA graph captures, so stock's call "
                    "is captured. To capture the route, make the same call once before the capture.",
                )
            return str(error)
        if isinstance(error, torch.linalg.LinAlgError):  # type: ignore[attr-defined]
            return FLAGGED
        if isinstance(error, WrongRouteError):
            return self._chooser.note_wrong(choice, target)
        if isinstance(error, PastLimitError):
            return self._chooser.note_too_large(choice, target)
        if _SYNC_REFUSED in str(error):
            return f"{target.spec.name} would wait, and the sync debug mode forbids it"
        if is_out_of_memory(error) or self._backend.is_short_of_memory(target.index):
            self._chooser.warn_once(
                (label, "memory"), f"The route {label} ran out of memory. Such calls go to stock."
            )
            return f"{target.spec.name} ran out of memory"
        target.rest_s = min(2 * target.rest_s or FIRST_REST_S, LONGEST_REST_S)
        target.resumes_at = time.monotonic() + target.rest_s
        self._chooser.warn_once(
            label,
            f"The route {label} failed, and its calls go to stock until it works again: {describe(error)}. "
            "A new sweep leaves out the routes that fail.",
        )
        return f"{target.spec.name} failed"
