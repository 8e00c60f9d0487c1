"""The Cholesky factorisation, and the solve and the inverse that use it."""

from pathlib import Path

from autotune.core.axes import NRHS, UPPER, N
from autotune.core.boxes import Box
from autotune.core.names import CPU, CUSOLVER
from autotune.core.spans import Span
from autotune.ops.cholesky import stock
from autotune.ops.cholesky.stock import CUSOLVER_BATCHED
from autotune.ops.common_routes import (
    BLOCKED_ROUTE,
    CPU_LOOP,
    CPU_STOCK,
    SUBSTITUTING_ROUTES,
    WORTH_STREAMS,
    Family,
    preferences,
)
from autotune.ops.declaration import INFO, BlockedKernels, FusedKernels, Op, column_major, row_major
from autotune.ops.triangular import substitution_kernels

KERNELS = Path(__file__).with_name("kernels")
_family = Family(__name__)
_SOURCES = KERNELS / "thread_cholesky.cu", KERNELS / "fused_cholesky.cu"
_LONG_LOOP = Span(stock.LONGEST_LOOP + 1)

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
        _family.cusolver_loop("cholesky_loop"),
        _family.on(CUSOLVER, "cusolver_8_streams", "cholesky_streams", WORTH_STREAMS),
        *_family.fused("cholesky"),
        BLOCKED_ROUTE,
        CPU_STOCK,
        CPU_LOOP,
    ],
    is_hermitian=True,
    stock=stock.Factoring(),
    repair=f"{__name__}.routes.nonfinite:repaired_cholesky",
    fused=FusedKernels("kCholesky", *_SOURCES),
    blocked=BlockedKernels(("cholesky",), schedule=f"{__name__}.routes.blocked:cholesky"),
    jobs=tuple((KERNELS / "nonfinite.cu", job) for job in ("mend_lower", "mend_upper")),
    bench_with_backward=True,
    peers=f"{__name__}.peers:CHOLESKY",
)

CHOLESKY_SOLVE = Op(
    "cholesky_solve",
    aten="cholesky_solve",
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
        *SUBSTITUTING_ROUTES,
        BLOCKED_ROUTE,
        CPU_STOCK,
        CPU_LOOP,
        _family.route("lapack_triangular", "cpu:solve", device=CPU),
    ],
    is_hermitian=True,
    stock=stock.Solving(),
    magma_routine="potrs",
    shape_on_magma=(32, 4),
    fused=substitution_kernels(f"{__name__}.routes.steps:solve"),
    blocked=BlockedKernels(("substitution",), f"{__name__}.routes.steps:solve"),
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
        *_family.fused("inverse"),
        BLOCKED_ROUTE,
        CPU_STOCK,
        CPU_LOOP,
        _family.route("lapack_triangular", "cpu:inverse", device=CPU),
    ],
    is_hermitian=True,
    stock=stock.Solving(),
    magma_routine="potrs",
    shape_on_magma=(32, 4),
    fused=FusedKernels("kCholeskyInverse", *_SOURCES),
    blocked=BlockedKernels(("substitution",), f"{__name__}.routes.steps:inverse"),
    peers=f"{__name__}.peers:CHOLESKY_INVERSE",
)

OPS = (CHOLESKY, CHOLESKY_SOLVE, CHOLESKY_INVERSE)
