"""The ops and routes there are, described without loading any of them."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from autotune.problem import STOCK, Box, Span

CUDA = "cuda"
CPU = "cpu"
CUSOLVER = "cusolver"
MAGMA = "magma"
PREFERENCES = (STOCK, CUSOLVER, MAGMA)
THRESHOLDS, DISPATCH = KINDS = ("thresholds", "dispatch")  # the two tables
DTYPES = ("float32", "float64")

# Each module has `make_input`, `wrong_matrices` and `awkward_inputs`.
OPS = {"inv": "autotune.ops.inv"}


@dataclass(frozen=True)
class RouteSpec:
    name: str
    factory: str  # "module:function" under autotune.routes; takes a Setup and returns a Route
    limits: Box = Box()  # noqa: RUF009 (frozen)
    op: str = "inv"
    device: str = CUDA
    waits: bool = False  # for the device, on some shapes; such a route cannot be captured in a graph
    needs_preference: bool = False
    feels_state: bool = False
    must_run: str | None = None  # the library whose kernels make this route's name true

    @property
    def capturable(self) -> bool:
        return not self.waits


# MAGMA's batched solve starts a thread for each right-hand side, and a block holds 1024.
_MAGMA_SOLVE = Box(n=Span(1, 1024))

ROUTES = (
    RouteSpec(STOCK, "pytorch:stock", waits=True, feels_state=True),
    RouteSpec(CUSOLVER, "pytorch:prefer_cusolver", needs_preference=True),
    RouteSpec(
        MAGMA, "pytorch:prefer_magma", waits=True, needs_preference=True, feels_state=True, must_run=MAGMA
    ),
    RouteSpec("cublas_matinv", "cublas:matinv", Box(n=Span(1, 32))),
    RouteSpec("cublas_getri", "cublas:getri", Box(n=Span(1, 384))),
    RouteSpec("magma_batched", "magma:new_queue", _MAGMA_SOLVE, waits=True, feels_state=True, must_run=MAGMA),
    RouteSpec("magma_kept_queue", "magma:kept_queue", _MAGMA_SOLVE, waits=True, must_run=MAGMA),
    RouteSpec(
        "magma_lu_torch_solve", "magma:lu_torch_solve", Box(n=Span(33, 2048)), waits=True, must_run=MAGMA
    ),
    RouteSpec("cusolver_loop", "cusolver:loop", Box(batch=Span(1, 8))),
    RouteSpec("cusolver_8_streams", "cusolver:streams", Box(Span(64), Span(2, 64))),
    RouteSpec("streams_lu_torch_solve", "cusolver:streams_lu_torch_solve", Box(Span(128), Span(2, 64))),
    RouteSpec(STOCK, "cpu:stock", device=CPU),
    RouteSpec("lapack_lu_solve", "cpu:lu_solve", device=CPU),
    RouteSpec("lapack_solve", "cpu:solve", device=CPU),
    RouteSpec("lapack_triangular", "cpu:triangular", device=CPU),
)


def routes_on(device: str, op: str) -> dict[str, RouteSpec]:
    return {spec.name: spec for spec in ROUTES if spec.device == device and spec.op == op}


def find(op: str, name: str) -> RouteSpec | None:
    """The route of that name, for timings whose device is not known."""
    return next((spec for spec in ROUTES if spec.op == op and spec.name == name), None)


def needs_preference(op: str, name: str) -> bool:
    spec = find(op, name)
    return spec is not None and spec.needs_preference


def contests(op: str, routes: Iterable[str]) -> dict[str, tuple[str, ...]]:
    """Which of a sweep's routes compete for each of the two tables."""
    names = sorted(routes)
    return {
        THRESHOLDS: tuple(name for name in names if name in (CUSOLVER, MAGMA)),
        DISPATCH: tuple(name for name in names if not needs_preference(op, name)),
    }
