"""What is known of a route without loading it."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

from autotune.core.axes import Option
from autotune.core.boxes import Box
from autotune.core.names import CUDA, DTYPES, FUSED, MAGMA, PLUGGED, PREFERENCES, route_label
from autotune.core.problem import Problem
from autotune.core.spans import Span

_ANYWHERE, _NOWHERE = Box(), Box(Span(1, 0))


@dataclass(frozen=True)
class RouteSpec:
    name: str
    factory: str  # "module:function"; the function takes a Setup and returns a Route
    limits: Box = _ANYWHERE
    op: str = ""  # the op's declaration fills it in
    device: str = CUDA
    library: str = ""  # whose kernels do the main work, where that does not depend on the problem
    planner: str = ""  # for the package's own kernels, "module:name" of their Planner
    serves_programs: bool = True  # False if it treats NaN otherwise than stock, and so is only for a patch
    waits: bool = False  # for the device, on some shapes; such a route cannot be captured in a graph
    needs_preference: bool = False
    feels_state: bool = False
    must_run: str | None = None  # the library whose kernels make this route's name true
    in_pytorch: bool = False
    too_slow_to_time: tuple[Box, ...] = ()  # it works there, but one call could use up a budget
    always_wins: Box | None = None  # within its limits, on every card seen. A fit assumes so between timings
    limits_by_dtype: tuple[tuple[str, Box], ...] = ()  # in addition to `limits`
    dtypes: tuple[str, ...] = DTYPES
    withdrawn: Box | None = None  # past its limits, where older runs have timings that no longer count
    survives_capture: bool = True
    skips_wait_in_capture: bool = False  # it then shows a failure as NaN
    takes_batch_in_chunks: bool = False  # so that what it wins at one batch, it wins at any longer one
    is_for_large_matrices: bool = False  # as one of our kernels, it spreads a matrix over many blocks
    gains_with_size: bool = False  # so that what it wins at one size, it wins at any larger one
    hard_matrices: int = 64  # of each family, on which a sweep judges it, since judging may be slow
    takes_every_form: bool = False  # each of its op's `forms`, and conjugated views
    calls_stock: bool = False  # for a part of its work, in another op of `torch.linalg`
    is_approximate: bool = False  # a plug-in that may be less accurate than stock
    caveat: str = ""  # what whoever calls its routine in a patch must know
    source: str = ""  # the file or module of a plug-in

    @cached_property
    def capturable(self) -> bool:
        return self.survives_capture and (self.skips_wait_in_capture or not self.waits)

    @property
    def is_own(self) -> bool:
        """False for a plug-in, and for a route that only a timings file names."""
        return self.library != PLUGGED

    @property
    def is_timed_by_default(self) -> bool:
        """Whether a table for programs or for a patch can choose it."""
        return self.serves_programs or self.in_pytorch

    @property
    def is_one_launch(self) -> bool:
        """Whether it is one of the package's kernels for small matrices."""
        return self.library == FUSED and not self.is_for_large_matrices

    @property
    def is_portable(self) -> bool:
        """Whether it runs the same code on every release of PyTorch. MAGMA is built into some of them."""
        depends_on_release = self.name in PREFERENCES or self.library == MAGMA or self.calls_stock
        return self.is_own and not depends_on_release

    @property
    def label(self) -> str:
        return route_label(self.op, self.name)

    def limits_for(self, dtype: str) -> Box:
        if dtype not in self.dtypes:
            return _NOWHERE
        return next((self.limits & box for own, box in self.limits_by_dtype if own == dtype), self.limits)

    def takes(self, problem: Problem) -> bool:
        return problem in self.limits_for(problem.dtype)

    def nearest(self, problem: Problem) -> Problem:
        """The problem, with its sizes and its options brought inside the limits for its dtype."""
        limits = self.limits_for(problem.dtype)
        options = {
            axis: axis.values[span.nearest(axis.code(problem))]
            for axis, span in limits.others
            if isinstance(axis, Option)
        }
        return limits.nearest(problem.with_values(options))

    def is_too_slow_to_time(self, problem: Problem) -> bool:
        return any(problem in box for box in self.too_slow_to_time)

    def is_worth_timing(self, problem: Problem) -> bool:
        return self.takes(problem) and not self.is_too_slow_to_time(problem)

    def is_sure_to_win(self, problem: Problem) -> bool:
        return self.always_wins is not None and problem in self.always_wins

    def is_withdrawn(self, problem: Problem) -> bool:
        return self.withdrawn is not None and problem in self.withdrawn
