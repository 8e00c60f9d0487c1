"""The Cholesky factorisation, and the solve and the inverse that use it."""

from autotune.core.axes import NRHS, UPPER, N
from autotune.core.boxes import Box
from autotune.core.names import CPU, CUSOLVER
from autotune.core.spans import Span
from autotune.ops.cholesky import stock
from autotune.ops.cholesky.stock import CUSOLVER_BATCHED
from autotune.ops.common_routes import (
    CPU_LOOP,
    CPU_STOCK,
    FUSED_BLOCK,
    FUSED_THREAD,
    FUSED_WARP,
    LARGE,
    LARGEST_SIDE,
    WORTH_STREAMS,
    Family,
    ending_at,
    preferences,
)
from autotune.ops.declaration import INFO, Op, Operator, column_major, row_major
from autotune.ops.route_spec import RouteSpec
from autotune.ops.triangular import substituting_routes

_family = Family(__name__)
_LARGE_SHAPES = (*((n, n, 1) for n in (2304, 3072, 4096, 8192)), (3072, 3072, 2), (4096, 4096, 4))
_LONG_LOOP = Span(stock.LONGEST_LOOP + 1)


def _small_routes(prefix: str) -> list[RouteSpec]:
    by_dtype = ending_at(float64=176, complex64=176, complex128=112)
    return [
        _family.kernel(FUSED_THREAD, f"potrf:{prefix}THREAD", Box(Span(1, 8)), ending_at(complex128=6)),
        _family.kernel(FUSED_WARP, f"potrf:{prefix}WARP", Box(Span(3, 32))),
        _family.kernel(FUSED_BLOCK, f"potrf:{prefix}BLOCK", Box(Span(17, 240)), by_dtype),
    ]


CHOLESKY = Op(
    "cholesky",
    aten="linalg_cholesky_ex",
    inputs={"matrices": row_major(N, N)},
    options=(UPPER,),
    outputs={"factor": column_major(N, N), "info": INFO},
    reference=f"{__name__}.reference.cholesky",
    routes=[
        *preferences(stock_runs_magma=False),
        _family.on(CUSOLVER, CUSOLVER_BATCHED, "cholesky_batched", in_pytorch=True),
        # In a batch, these two report a NaN that stock does not.
        _family.cusolver_loop("cholesky_loop", serves_programs=False),
        _family.on(CUSOLVER, "cusolver_8_streams", "cholesky_streams", WORTH_STREAMS, serves_programs=False),
        *_small_routes(""),
        _family.blocked("potrf:BLOCKED", Span(LARGE.low, LARGEST_SIDE)),
        CPU_STOCK,
        CPU_LOOP,
    ],
    is_hermitian=True,
    stock=stock.StockCholesky(),
    large_shapes=_LARGE_SHAPES,
    checked_by=("linalg.cholesky", "cholesky", "torch.linalg.ldl_factor"),
    bench_with_backward=True,
    peers=f"{__name__}.peers:CHOLESKY",
)

CHOLESKY_SOLVE = Op(
    "cholesky_solve",
    aten=(Operator("cholesky_solve", helper="_cholesky_solve_helper"),),
    inputs={"rhs": row_major(N, NRHS), "factor": column_major(N, N)},
    options=(UPPER,),
    outputs={"result": column_major(N, NRHS)},
    reference=f"{__name__}.reference.cholesky_solve",
    routes=[
        *preferences(too_slow_on_cusolver=(Box(batch=_LONG_LOOP, others={NRHS: Span(2)}),)),
        _family.on(
            CUSOLVER, CUSOLVER_BATCHED, "solve_batched", Box(others={NRHS: Span(0, 1)}), in_pytorch=True
        ),
        _family.cusolver_loop("solve_loop"),
        *_family.magma_batched("solve"),
        _family.route("triangular", "triangular:solve", in_pytorch=True),
        *substituting_routes(_family, "potrs:THREAD", "potrs:BLOCK"),
        _family.blocked("potrs:BLOCKED"),
        CPU_STOCK,
        CPU_LOOP,
        _family.route("lapack_triangular", "cpu:solve", device=CPU),
    ],
    is_hermitian=True,
    stock=stock.StockCholeskySolve(),
    magma_routine="potrs",
    shape_on_magma=(32, 4),
    peers=f"{__name__}.peers:CHOLESKY_SOLVE",
)

CHOLESKY_INVERSE = Op(
    "cholesky_inverse",
    aten="cholesky_inverse",
    inputs={"factor": column_major(N, N)},
    options=(UPPER,),
    outputs={"result": column_major(N, N)},
    reference=f"{__name__}.reference.cholesky_inverse",
    routes=[
        *preferences(too_slow_on_cusolver=(Box(batch=_LONG_LOOP),)),
        _family.cusolver_loop("inverse_loop"),
        *_family.magma_batched("inverse"),
        _family.route("triangular", "triangular:inverse", in_pytorch=True),
        _family.route("triangular_product", "triangular:product", in_pytorch=True),
        *_small_routes("INVERSE_"),
        _family.blocked("potrs:BLOCKED"),
        _family.large("blocked_product", "potri:POTRI", Box(Span(513, LARGEST_SIDE))),
        CPU_STOCK,
        CPU_LOOP,
        _family.route("lapack_triangular", "cpu:inverse", device=CPU),
    ],
    is_hermitian=True,
    stock=stock.StockCholeskySolve(),
    magma_routine="potrs",
    shape_on_magma=(32, 4),
    large_shapes=_LARGE_SHAPES,
    peers=f"{__name__}.peers:CHOLESKY_INVERSE",
)

OPS = (CHOLESKY, CHOLESKY_SOLVE, CHOLESKY_INVERSE)
