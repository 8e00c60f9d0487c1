"""The routes that many ops have, as parts for a declaration."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from functools import partial
from typing import Any

from autotune.core.axes import M
from autotune.core.boxes import Box
from autotune.core.names import BLOCKED, CPU, CUSOLVER, DTYPES, FUSED, MAGMA, STOCK
from autotune.core.spans import Span
from autotune.kernels.orthogonal import LARGEST_FOR_A_THREAD
from autotune.ops.route_spec import RouteSpec

_RUNNING = "autotune.ops.running"

CUSOLVER_LOOP, MAGMA_BATCHED = "cusolver_loop", "magma_batched"
WORTH_STREAMS = Box(Span(64), Span(2, 64))  # where a loop gains by spreading over several streams

FUSED_THREAD, FUSED_WARP, FUSED_BLOCK, FUSED_WIDE = (
    f"{FUSED}_{team}" for team in ("thread", "warp", "block", "wide")
)
LARGEST_BLOCKED = 2048
LARGE = Span(129, LARGEST_BLOCKED)  # the sides that the route `blocked` takes
LARGEST_SIDE = 16384  # of a square matrix, in the routes for one large matrix
_LONGEST_COLUMN = {"float32": 16384, "float64": 8192, "complex64": 8192, "complex128": 4096}  # of a block
# On these, a block for each tiny matrix takes up to 45 times as long as a thread. A sweep times few of them.
_LONG_BATCHES = Box(batch=Span(4097))

# For an op that MAGMA has no part in.
GPU_STOCK = RouteSpec(STOCK, f"{_RUNNING}.pytorch:stock", in_pytorch=True)
CPU_STOCK = RouteSpec(STOCK, f"{_RUNNING}.pytorch:stock", device=CPU, in_pytorch=True)
CPU_LOOP = RouteSpec("lapack_loop", f"{_RUNNING}.cpu:loop", Box(batch=Span(1, 8)), device=CPU)


def sides(rows: Span, columns: Span, batch: Span | None = None) -> Box:
    return Box(columns, batch or Span(), {M: rows})


def ending_at(**largest_n: int) -> dict[str, Box]:
    """Limits by dtype. Wider numbers fill the registers and the shared memory sooner."""
    return {dtype: Box(Span(1, n)) for dtype, n in largest_n.items()}


def _around(boxes: Collection[Box]) -> Box:
    spans = {axis: [box.span(axis) for box in boxes] for axis in next(iter(boxes)).bounds}
    return Box.of(
        {a: Span(min(s.low for s in own), max(s.high or 0 for s in own)) for a, own in spans.items()}
    )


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
    """Makes the specs of the routes in one family's folders `routes`, for the libraries, and `kernels`."""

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

    def cusolver_loop(self, function: str, largest_batch: int = 32, **facts: Any) -> RouteSpec:
        limits, many_small = Box(batch=Span(1, largest_batch)), Box(Span(1, 128), Span(17))
        return self.on(
            CUSOLVER,
            CUSOLVER_LOOP,
            function,
            limits,
            in_pytorch=True,
            too_slow_to_time=(many_small,),
            **facts,
        )

    def magma_batched(self, function: str, limits: Box | None = None, **facts: Any) -> list[RouteSpec]:
        """With a new queue for each call, as in PyTorch, and on a queue that is kept."""
        return [
            self.on(MAGMA, MAGMA_BATCHED, function, limits, feels_state=True, in_pytorch=True, **facts),
            self.on(MAGMA, "magma_kept_queue", f"{function}_on_kept_queue", limits, **facts),
        ]

    def kernel(
        self, name: str, planner: str, limits: Box, by_dtype: Mapping[str, Box] | None = None, **facts: Any
    ) -> RouteSpec:
        """A route to the package's own kernels. `planner` is "file:name", in the folder `kernels`."""
        facts |= {
            "planner": f"{self._package}.kernels.{planner}",
            "limits_by_dtype": (*(by_dtype or {}).items(),),
        }
        return RouteSpec(name, f"{_RUNNING}.planned:load", limits, library=FUSED, **facts)

    def large(self, name: str, planner: str, limits: Box, **facts: Any) -> RouteSpec:
        return self.kernel(name, planner, limits, is_for_large_matrices=True, **facts)

    def blocked(self, planner: str, sizes: Span = LARGE) -> RouteSpec:
        return self.large(BLOCKED, planner, Box(sizes), takes_every_form=True)

    def rectangular(
        self, thread: str, block: str, largest_shorter_side: Mapping[str, int]
    ) -> list[RouteSpec]:
        """The last two run one kernel. A route's limits are one box, and cannot speak of the shorter side."""
        small = {dtype: sides(Span(1, n), Span(1, n)) for dtype, n in LARGEST_FOR_A_THREAD.items()}
        ends = [(dtype, largest_shorter_side[dtype], _LONGEST_COLUMN[dtype]) for dtype in DTYPES]
        tall = {dtype: sides(Span(1, long), Span(1, short)) for dtype, short, long in ends}
        wide = {dtype: sides(Span(1, short), Span(short + 1, long)) for dtype, short, long in ends}
        return [
            self.kernel(FUSED_THREAD, thread, _around(small.values()), small, always_wins=_LONG_BATCHES),
            self.kernel(FUSED_BLOCK, block, _around(tall.values()), tall),
            self.kernel(FUSED_WIDE, block, _around(wide.values()), wide),
        ]
