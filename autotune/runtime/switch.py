"""`enable`, `disable` and `cure`: the tables that are on in this process."""

from __future__ import annotations

import os
import sys
import threading
import warnings
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Self

from autotune.errors import AutotuneError, AutotuneWarning, UsageError, describe
from autotune.interruptions import raise_if_not_ours
from autotune.runtime.orders import Orders, is_disabled
from autotune.runtime.tally import Tally

if TYPE_CHECKING:
    from collections.abc import Iterable

    import torch

    from autotune.runtime.rerouting import Rerouting
    from autotune.runtime.selection import Asked, Selection


class _Process:
    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.selection: Selection | None = None
        self.rerouting: Rerouting | None = None
        self.latest: tuple[object, Rerouting] | None = None  # after its source
        self.orders = Orders.inherited()
        self.tally, self.said = Tally(self.orders.tally), set(self.orders.said)
        self.has_switched = self.has_deferred = False

    def follow_orders(self) -> None:
        """Under `autotune run` or `trace`, once torch is imported. The program's own choice stands."""
        from autotune.runtime import selection

        with self.lock:
            is_own_choice = self.has_switched or is_disabled()
            self.switch_to(self.selection if is_own_choice else selection.ordered(self.orders))

    def switch_to(self, selection: Selection | None) -> None:
        is_wanted = bool(selection and selection.candidates)
        if is_wanted:
            # First, since under `autotune run` that import calls `follow_orders`.
            import torch  # noqa: F401
        with self.lock:
            if self.rerouting and self.latest and self.latest[0] == self._source(selection):
                return
            if self.rerouting:
                self.rerouting.stop()
            self.selection, self.rerouting, self.has_switched = selection, None, True
            self.has_deferred |= bool(selection and is_wanted and selection.defers_errors)
            if not (is_wanted or (self.orders.tracing and "torch" in sys.modules)):
                return
            try:
                self.rerouting = self._start(selection)
            except Exception as error:
                raise_if_not_ours(error)
                self.selection, cause = None, error if isinstance(error, AutotuneError) else describe(error)
                self.tally.give_up(str(cause))
                self.say_once(f"PyTorch stays on stock. {cause}")

    def _source(self, selection: Selection | None) -> object:
        """All that a rerouting is made from."""
        from autotune.native import library
        from autotune.ops import plugins
        from autotune.runtime import same_bits

        return (
            selection,
            self.tally,
            self.orders,
            plugins.registered(),
            library.executor(),
            same_bits.is_in_a_job(),
        )

    def _start(self, selection: Selection | None) -> Rerouting:
        """The latest starts again if nothing has changed, so that a `with` block in a loop costs little."""
        from autotune.runtime import rerouting
        from autotune.runtime.selection import Selection

        orders, source = self.orders, self._source(selection)
        if not self.latest or self.latest[0] != source or self.latest[1].is_outdated():
            made = rerouting.Rerouting(
                selection or Selection(), self.tally, tracing=orders.tracing, timing=orders.timing
            )
            self.latest = source, made
        self.latest[1].start()
        return self.latest[1]

    def say_once(self, text: str) -> None:
        if text not in self.said:
            self.said.add(text)
            warnings.warn(text, AutotuneWarning, stacklevel=3)

    def after_fork(self) -> None:
        self.lock = threading.RLock()
        self.tally.restart()
        if self.latest:
            self.latest[1].after_fork()


process = _Process()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=process.after_fork)


@dataclass(frozen=True)
class Enabled:
    """What `enable` returns. A `with` block ends by going back to what was on before."""

    tables: tuple[str, ...]  # where each came from, in order of rank; none if PyTorch stays on stock
    _before: Selection | None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        ended = process.selection
        process.switch_to(self._before)
        if ended and ended.defers_errors:
            check_errors()

    def __repr__(self) -> str:
        return f"Enabled(tables={self.tables})"


def enable(
    table: Asked = None,
    *,
    force: bool | None = None,
    signs: str | None = None,
    errors: str | None = None,
    ops: str | Iterable[str] | None = None,
    learn: bool | None = None,
) -> Enabled:
    """Reroute PyTorch's linear algebra on CUDA to faster routes. Does not initialise CUDA.

    By default each call is looked up in what this machine has learnt, its sweeps, the shipped table for its
    card, and the portable default. Where only the last has a say, the first call checks and times a few
    routes, unless `learn` is False. `ops` names the ops to reroute, if not all.

    Eigenvectors and singular vectors are unique only up to sign. A call that returns them stays on stock,
    unless `signs` is "any".

    With `errors="deferred"`, `inv`, `cholesky`, `solve` and the like do not wait for the GPU. Their error is
    raised by a later such call, by `check_errors`, or at exit.

    A `table` stands alone. It is a dispatch.json, its run folder, a shipped table's name or a `Table`. One
    for another card or another release of a library raises AutotuneError, unless `force` is set.

    Under `autotune run`, an argument that is not given comes from the command line. With the environment
    variable AUTOTUNE_DISABLE=1, it does nothing.
    """
    if is_disabled():
        return Enabled((), process.selection)
    from autotune.runtime.selection import accepts_any_signs, defers_errors, ops_named, select

    orders = process.orders
    selection = replace(
        select(orders.named_table if table is None else table, orders.force if force is None else force),
        ops=ops_named(orders.ops if ops is None else ops),
        learn=orders.learn if learn is None else bool(learn),
        any_signs=orders.any_signs if signs is None else accepts_any_signs(signs),
        defers_errors=orders.defers_errors if errors is None else defers_errors(errors),
        plugins=tuple(orders.plugins),
    )
    for text in selection.warnings:
        process.say_once(text)
    if orders.tables:
        import torch  # noqa: F401 (which turns those on, so that a `with` block goes back to them)
    with process.lock:
        before = process.selection
        process.switch_to(selection)
        return Enabled(tuple(each.source for each in selection.candidates if process.selection), before)


def disable() -> None:
    """Put PyTorch's own kernels back, and then raise any error that was deferred."""
    process.switch_to(None)
    check_errors()


def check_errors() -> None:
    """Wait for the GPUs, and raise an error that was deferred, if there is one. Each is raised once."""
    if process.has_deferred:
        from autotune.runtime import deferred

        deferred.check_errors()


def cure(device: int | str | torch.device | None = None) -> bool:
    """Bring MAGMA to the fast state on a GPU, by default the current one. Waits for that GPU.

    True if the probe then reads fast. Otherwise it warns with the reason. Later allocations can undo it.
    """
    import torch

    from autotune.gpu import outside, states

    if torch.version.cuda and torch.cuda.is_available():
        try:
            index = torch.cuda._utils._get_device_index(device, optional=True)
        except (ValueError, RuntimeError):
            index = -1
        if not 0 <= index < torch.cuda.device_count():
            raise UsageError(
                f"There is no GPU {device!r}.", "Give a CUDA device, or none for the current one."
            )
        torch.cuda.init()
        failure = states.cure(index)
    else:
        failure = outside.why_torch_has_no_gpu()[0].rstrip(".")
    if failure:
        warnings.warn(f"MAGMA was not brought to the fast state: {failure}.", AutotuneWarning, stacklevel=2)
    return failure is None
