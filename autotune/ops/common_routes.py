"""The routes that many ops have, as parts for a declaration."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from autotune.core.axes import M
from autotune.core.boxes import Box
from autotune.core.names import BLOCKED, CPU, CUSOLVER, DTYPES, FUSED, MAGMA, STOCK
from autotune.core.spans import Span
from autotune.ops.route_spec import RouteSpec

_RUNNING = "autotune.ops.running"

CUSOLVER_LOOP, MAGMA_BATCHED = "cusolver_loop", "magma_batched"
WORTH_STREAMS = Box(Span(64), Span(2, 64))  # where a loop gains by spreading over several streams

FUSED_THREAD, FUSED_WARP, FUSED_BLOCK, FUSED_WIDE = (
    f"{FUSED}_{team}" for team in ("thread", "warp", "block", "wide")
)
LARGEST_FOR_A_THREAD = {"float32": 6, "float64": 6, "complex64": 6, "complex128": 4}  # rows and columns
_LONGEST_COLUMN = {"float32": 16384, "float64": 8192, "complex64": 8192, "complex128": 4096}  # of a block

# For an op that MAGMA has no part in.
GPU_STOCK = RouteSpec(STOCK, f"{_RUNNING}.pytorch:stock", in_pytorch=True)
CPU_STOCK = RouteSpec(STOCK, f"{_RUNNING}.pytorch:stock", device=CPU, in_pytorch=True)
CPU_LOOP = RouteSpec("lapack_loop", f"{_RUNNING}.cpu:loop", Box(batch=Span(1, 8)), device=CPU)


def sides(rows: Span, columns: Span, batch: Span | None = None) -> Box:
    return Box(columns, batch or Span(), {M: rows})


def orthogonal_route(name: str, limits: Mapping[str, Box]) -> RouteSpec:
    """A route to an op's `OrthogonalKernels`, with its limits by dtype."""
    spans = {axis: [box.span(axis) for box in limits.values()] for axis in limits[DTYPES[0]].bounds}
    widest = Box.of(
        {a: Span(min(s.low for s in own), max(s.high or 0 for s in own)) for a, own in spans.items()}
    )
    return RouteSpec(
        name, f"{_RUNNING}.orthogonal:load", widest, library=FUSED, limits_by_dtype=(*limits.items(),)
    )


def rectangular_routes(largest_shorter_side: Mapping[str, int]) -> list[RouteSpec]:
    """The last two run one kernel. A route's limits are one box, and cannot speak of the shorter side."""
    small = {dtype: Span(1, largest) for dtype, largest in LARGEST_FOR_A_THREAD.items()}
    ends = [(dtype, largest_shorter_side[dtype], _LONGEST_COLUMN[dtype]) for dtype in DTYPES]
    return [
        orthogonal_route(FUSED_THREAD, {dtype: sides(span, span) for dtype, span in small.items()}),
        orthogonal_route(FUSED_BLOCK, {d: sides(Span(1, long), Span(1, short)) for d, short, long in ends}),
        orthogonal_route(
            FUSED_WIDE, {d: sides(Span(1, short), Span(short + 1, long)) for d, short, long in ends}
        ),
    ]


def _solve_route(name: str, sizes: Span, **largest: int) -> RouteSpec:
    by_dtype = tuple((dtype, Box(Span(1, n))) for dtype, n in largest.items())
    return RouteSpec(
        name,
        f"{_RUNNING}.solves:load",
        Box(sizes),
        library=FUSED,
        limits_by_dtype=by_dtype,
        takes_every_form=True,
    )


# To an op's `SolveKernels`. A block holds a whole matrix in shared memory.
FACTORING_ROUTES = (
    _solve_route(FUSED_THREAD, Span(1, 8), complex128=7),
    _solve_route(FUSED_WARP, Span(3, 32)),
    _solve_route(FUSED_BLOCK, Span(17, 128), complex128=96),
)
SUBSTITUTING_ROUTES = (
    _solve_route(FUSED_THREAD, Span(1, 8)),
    _solve_route(FUSED_BLOCK, Span(3, 128), complex128=96),
)


# To an op's `BlockedKernels`.
LARGEST_BLOCKED = 2048
_LARGE = Span(129, LARGEST_BLOCKED)
BLOCKED_ROUTE = RouteSpec(
    BLOCKED, f"{_RUNNING}.blocked.route:load", Box(_LARGE), library=FUSED, takes_every_form=True
)
RECTANGULAR_BLOCKED_ROUTE = replace(BLOCKED_ROUTE, limits=sides(_LARGE, _LARGE), takes_every_form=False)


def preferences(
    *,
    stock_runs_magma: bool = True,
    too_slow_on_cusolver: tuple[Box, ...] = (),
    too_slow_on_magma: tuple[Box, ...] = (),
) -> list[RouteSpec]:
    """PyTorch's own call on a GPU: as it is, and with each of the two libraries preferred."""
    route = partial(RouteSpec, in_pytorch=True)
    return [
        route(STOCK, f"{_RUNNING}.pytorch:stock", waits=stock_runs_magma, feels_state=stock_runs_magma),
        route(
            CUSOLVER,
            f"{_RUNNING}.pytorch:prefer_cusolver",
            needs_preference=True,
            too_slow_to_time=too_slow_on_cusolver,
        ),
        route(
            MAGMA,
            f"{_RUNNING}.pytorch:prefer_magma",
            waits=True,
            needs_preference=True,
            feels_state=True,
            must_run=MAGMA,
            too_slow_to_time=too_slow_on_magma,
        ),
    ]


class Family:
    """Makes the specs of the routes in one family's `routes` folder, which has a file for each library."""

    def __init__(self, package: str) -> None:
        self._package = package

    def route(self, name: str, factory: str, limits: Box | None = None, **facts: Any) -> RouteSpec:
        """`factory` is "file:function"."""
        return RouteSpec(name, f"{self._package}.routes.{factory}", limits or Box(), **facts)

    def on(
        self, library: str, name: str, function: str, limits: Box | None = None, **facts: Any
    ) -> RouteSpec:
        if library == MAGMA:
            facts |= {"waits": True, "must_run": MAGMA}
        return self.route(name, f"{library}:{function}", limits, library=library, **facts)

    def cusolver_loop(self, function: str, largest_batch: int = 32) -> RouteSpec:
        limits, many_small = Box(batch=Span(1, largest_batch)), Box(Span(1, 128), Span(17))
        return self.on(
            CUSOLVER, CUSOLVER_LOOP, function, limits, in_pytorch=True, too_slow_to_time=(many_small,)
        )

    def magma_batched(self, function: str, limits: Box | None = None) -> list[RouteSpec]:
        """With a new queue for each call, as in PyTorch, and on a queue that is kept."""
        return [
            self.on(MAGMA, MAGMA_BATCHED, function, limits, feels_state=True, in_pytorch=True),
            self.on(MAGMA, "magma_kept_queue", f"{function}_on_kept_queue", limits),
        ]

    def fused(self, function: str) -> list[RouteSpec]:
        """The package's own kernels. Wider numbers fill the registers and the shared memory sooner."""

        def for_team(team: str, sizes: Span, **largest: int) -> RouteSpec:
            by_dtype = tuple((dtype, Box(Span(1, n))) for dtype, n in largest.items())
            return self.on(FUSED, f"{FUSED}_{team}", function, Box(sizes), limits_by_dtype=by_dtype)

        return [
            for_team("thread", Span(1, 8), complex128=6),
            for_team("warp", Span(3, 32)),
            for_team("block", Span(17, 240), float64=176, complex64=176, complex128=112),
        ]
