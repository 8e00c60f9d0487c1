"""The ops and routes there are, described without loading any of them."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from functools import cache, partial

from autotune.core.problem import STOCK, Box, Problem, Span

CUDA = "cuda"
CPU = "cpu"
CUBLAS = "cublas"
CUSOLVER = "cusolver"
MAGMA = "magma"
FUSED = "fused"  # the package's own kernels
PLUGGED = "plugged"  # a user's
PREFERENCES = (STOCK, CUSOLVER, MAGMA)
THRESHOLDS, DISPATCH = KINDS = ("thresholds", "dispatch")  # the two tables
UPSTREAM = "upstream"  # a third contest, which only the report shows
REAL_DTYPES = ("float32", "float64")
DTYPES = (*REAL_DTYPES, "complex64", "complex128")
IN_PYTORCH = "pytorch"  # in --routes: those that a patch can call without a new kernel
# The two routes between which pytorch/pytorch#185344 chooses.
CUBLAS_BATCHED, CUSOLVER_LOOP = UPSTREAM_ROUTES = ("cublas_batched", "cusolver_loop")


@dataclass(frozen=True)
class OpSpec:
    """The module autotune.ops.<name> has its inputs and its check."""

    name: str
    has_nrhs: bool = False
    has_upper: bool = False
    largest_n: int = 2048  # in a default GPU sweep

    @property
    def has_variants(self) -> bool:
        return self.has_nrhs or self.has_upper

    def problem(self, dtype: str, n: int, batch: int, nrhs: int, upper: bool) -> Problem:
        """Without the axes that this op lacks."""
        return Problem(
            self.name, dtype, n, batch, nrhs if self.has_nrhs else None, upper if self.has_upper else None
        )


OPS = {
    spec.name: spec
    for spec in (
        OpSpec("inv"),
        OpSpec("lu_factor", largest_n=8192),
        OpSpec("lu_solve", has_nrhs=True),
        OpSpec("cholesky", has_upper=True),
        OpSpec("cholesky_solve", has_nrhs=True, has_upper=True),
        OpSpec("cholesky_inverse", has_upper=True),
    )
}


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
    in_pytorch: bool = False
    hopeless: tuple[Box, ...] = ()  # it works there, but so slowly that one call could use up a budget
    limits_by_dtype: tuple[tuple[str, Box], ...] = ()  # further limits, by dtype
    withdrawn: Box | None = None  # past its limits, where older runs have timings that no longer count
    survives_capture: bool = True
    source: str = ""  # the file or module of a plug-in

    @property
    def capturable(self) -> bool:
        return self.survives_capture and not self.waits

    @property
    def library(self) -> str:
        """Its file in routes/. For a direct route that factors, that is the library which does."""
        return self.factory.partition(":")[0]

    @property
    def label(self) -> str:
        return label(self.op, self.name)

    def limits_for(self, dtype: str) -> Box:
        return next((self.limits & box for own, box in self.limits_by_dtype if own == dtype), self.limits)

    def takes(self, problem: Problem) -> bool:
        return problem in self.limits_for(problem.dtype)

    def is_worth_timing(self, problem: Problem) -> bool:
        return self.takes(problem) and not any(problem in box for box in self.hopeless)


_ON_MAGMA = partial(RouteSpec, waits=True, must_run=MAGMA)
_ANYWHERE = Box()
# MAGMA's batched LU solve starts a thread for each right-hand side, and a block holds 1024.
_MAGMA_INVERSE, _MAGMA_LU_SOLVE = Box(n=Span(1, 1024)), Box(nrhs=Span(0, 1024))
_FOR_STREAMS = Box(Span(64), Span(2, 64))
_LONG_LOOP = Span(65)


def _preferences(
    op: str, cusolver_hopeless: Box | None = None, magma_hopeless: Box | None = None
) -> list[RouteSpec]:
    route = partial(RouteSpec, op=op, in_pytorch=True)
    return [
        route(STOCK, "pytorch:stock", waits=op != "cholesky", feels_state=op != "cholesky"),
        route(
            CUSOLVER, "pytorch:prefer_cusolver", needs_preference=True,
            hopeless=(cusolver_hopeless,) if cusolver_hopeless else (),
        ),
        route(
            MAGMA, "pytorch:prefer_magma", waits=True, needs_preference=True, feels_state=True,
            must_run=MAGMA, hopeless=(magma_hopeless,) if magma_hopeless else (),
        ),
    ]  # fmt: skip


def _cusolver_loop(op: str, most: int = 32) -> RouteSpec:
    many_small = Box(Span(1, 128), Span(17))
    return RouteSpec(
        CUSOLVER_LOOP,
        f"cusolver:{op}_loop",
        Box(batch=Span(1, most)),
        op,
        in_pytorch=True,
        hopeless=(many_small,),
    )


def _magma_batched(op: str, limits: Box = _ANYWHERE) -> list[RouteSpec]:
    return [
        _ON_MAGMA("magma_batched", "magma:as_in_pytorch", limits, op, feels_state=True, in_pytorch=True),
        _ON_MAGMA("magma_kept_queue", "magma:on_kept_queue", limits, op),
    ]


def _fused(op: str) -> list[RouteSpec]:
    """The package's own kernels. Wider numbers fill the registers and the shared memory sooner."""

    def route(team: str, sizes: Span, **largest: int) -> RouteSpec:
        limits_by_dtype = tuple((dtype, Box(Span(1, n))) for dtype, n in largest.items())
        return RouteSpec(
            f"{FUSED}_{team}", f"{FUSED}:{team}", Box(sizes), op, limits_by_dtype=limits_by_dtype
        )

    return [
        route("thread", Span(1, 8), complex128=6),
        route("warp", Span(3, 32)),
        route("block", Span(17, 240), float64=176, complex64=176, complex128=112),
    ]


ROUTES = (
    *_preferences("inv"),
    # It takes n up to 32, but from n 4 it leaves a larger AX − I than stock on ill-conditioned matrices.
    RouteSpec("cublas_matinv", "cublas:matinv", Box(n=Span(1, 3)), withdrawn=Box(n=Span(4))),
    RouteSpec("cublas_getri", "cublas:getri", Box(n=Span(1, 384))),
    _ON_MAGMA("magma_batched", "magma:new_queue", _MAGMA_INVERSE, feels_state=True),
    _ON_MAGMA("magma_kept_queue", "magma:kept_queue", _MAGMA_INVERSE),
    _ON_MAGMA("magma_lu_torch_solve", "magma:lu_torch_solve", Box(n=Span(33, 2048))),
    RouteSpec(CUSOLVER_LOOP, "cusolver:loop", Box(batch=Span(1, 8))),
    RouteSpec("cusolver_8_streams", "cusolver:streams", _FOR_STREAMS),
    RouteSpec("streams_lu_torch_solve", "cusolver:streams_lu_torch_solve", Box(Span(128), Span(2, 64))),
    *_fused("inv"),

    *_preferences("lu_factor", magma_hopeless=Box(Span(4097), Span(2, 4))),
    RouteSpec(
        CUBLAS_BATCHED, "cublas:lu_factor", Box(n=Span(1, 2048)), "lu_factor", in_pytorch=True,
        hopeless=(Box(Span(513), Span(1, 2)), Box(Span(1025), Span(1, 8))),  # one block works on each matrix
    ),
    _cusolver_loop("lu_factor", most=128),
    RouteSpec("cusolver_8_streams", "cusolver:lu_factor_streams", _FOR_STREAMS, "lu_factor"),
    *_magma_batched("lu_factor", Box(n=Span(1, 2048))),

    *_preferences("lu_solve", magma_hopeless=Box(batch=Span(9), nrhs=Span(1025))),
    RouteSpec(CUBLAS_BATCHED, "cublas:lu_solve", op="lu_solve", in_pytorch=True),
    _cusolver_loop("lu_solve"),
    *_magma_batched("lu_solve", _MAGMA_LU_SOLVE),
    RouteSpec("triangular", "triangular:lu_solve", op="lu_solve", in_pytorch=True),

    *_preferences("cholesky"),
    RouteSpec("cusolver_batched", "cusolver:cholesky_batched", op="cholesky", in_pytorch=True),
    _cusolver_loop("cholesky"),
    RouteSpec("cusolver_8_streams", "cusolver:cholesky_streams", _FOR_STREAMS, "cholesky"),
    *_fused("cholesky"),

    *_preferences("cholesky_solve", cusolver_hopeless=Box(batch=_LONG_LOOP, nrhs=Span(2))),
    RouteSpec(
        "cusolver_batched", "cusolver:cholesky_solve_batched", Box(nrhs=Span(0, 1)), "cholesky_solve",
        in_pytorch=True,
    ),
    _cusolver_loop("cholesky_solve"),
    *_magma_batched("cholesky_solve"),
    RouteSpec("triangular", "triangular:cholesky_solve", op="cholesky_solve", in_pytorch=True),

    *_preferences("cholesky_inverse", cusolver_hopeless=Box(batch=_LONG_LOOP)),
    _cusolver_loop("cholesky_inverse"),
    *_magma_batched("cholesky_inverse"),
    RouteSpec("triangular", "triangular:cholesky_inverse", op="cholesky_inverse", in_pytorch=True),
    RouteSpec("triangular_product", "triangular:product", op="cholesky_inverse", in_pytorch=True),
    *_fused("cholesky_inverse"),

    *(RouteSpec(STOCK, "pytorch:stock", op=op, device=CPU, in_pytorch=True) for op in OPS),
    RouteSpec("lapack_lu_solve", "cpu:lu_solve", device=CPU),
    RouteSpec("lapack_solve", "cpu:solve", device=CPU),
    RouteSpec("lapack_triangular", "cpu:triangular", device=CPU),
    *(RouteSpec("lapack_loop", "cpu:loop", Box(batch=Span(1, 8)), op, CPU) for op in OPS if op != "inv"),
    *(
        RouteSpec("lapack_triangular", f"cpu:{op}_triangular", op=op, device=CPU)
        for op in ("lu_solve", "cholesky_solve", "cholesky_inverse")
    ),
)  # fmt: skip
OWN_NAMES = frozenset({IN_PYTORCH, *(spec.name for spec in ROUTES)})  # no plug-in has one of these


def plugged(name: str, op: str, device: str) -> RouteSpec:
    """Nothing is known of what it allocates, so it is timed in both states."""
    return RouteSpec(name, f"{PLUGGED}:load", op=op, device=device, feels_state=True)


def op_spec(op: str) -> OpSpec:
    """A file may name any op. One that is not known has neither nrhs nor a factor."""
    return OPS.get(op) or OpSpec(op)


def routes_on(device: str, op: str) -> dict[str, RouteSpec]:
    return {spec.name: spec for spec in ROUTES if spec.device == device and spec.op == op}


@cache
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


def in_pytorch(op: str, name: str) -> bool:
    spec = find(op, name)
    return spec is not None and spec.in_pytorch


def is_too_slow_to_time(name: str, problem: Problem) -> bool:
    spec = find(problem.op, name)
    return spec is not None and any(problem in box for box in spec.hopeless)


def is_withdrawn(name: str, problem: Problem) -> bool:
    spec = find(problem.op, name)
    return spec is not None and spec.withdrawn is not None and problem in spec.withdrawn


def named_by(op: str, asked: Collection[str], there_are: Collection[str]) -> list[str]:
    """The routes that --routes asks for. A route that is itself named IN_PYTORCH goes before the group."""
    group = IN_PYTORCH in asked and IN_PYTORCH not in there_are
    return [name for name in there_are if name in asked or (group and in_pytorch(op, name))]


def rivalries(op: str, routes: Iterable[str]) -> list[tuple[str, ...]]:
    """Every set of routes that a fit may have to choose from. A sweep must rank the leaders of each."""
    both = contests(op, routes)
    for_a_patch = tuple(name for name in both[DISPATCH] if in_pytorch(op, name))
    upstream = tuple(name for name in for_a_patch if op == "lu_factor" and name in UPSTREAM_ROUTES)
    return [names for names in dict.fromkeys((*both.values(), for_a_patch, upstream)) if len(names) > 1]


def label(op: str, route: str) -> str:
    """A route's name where those of several ops stand together."""
    return route if op == "inv" else f"{route} for {op}"
