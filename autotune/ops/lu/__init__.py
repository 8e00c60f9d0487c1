"""The LU factorisation, and the inverse, the solves and the determinants that use it."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from autotune.core.axes import ADJOINT, LEFT, NRHS, N
from autotune.core.boxes import Box
from autotune.core.names import CPU, CUBLAS, CUSOLVER, MAGMA
from autotune.core.spans import Span
from autotune.ops.common_routes import (
    BLOCKED_ROUTE,
    CPU_LOOP,
    CPU_STOCK,
    CUSOLVER_LOOP,
    FACTORING_ROUTES,
    GPU_STOCK,
    MAGMA_BATCHED,
    SUBSTITUTING_ROUTES,
    WORTH_STREAMS,
    Family,
    preferences,
)
from autotune.ops.declaration import (
    INFO,
    OF_FULL_RANK,
    REAL,
    BlockedKernels,
    FusedKernels,
    HiddenWait,
    Op,
    Operand,
    SolveKernels,
    UntimedArgument,
    column_major,
    row_major,
)
from autotune.ops.lu import known_rules, stock
from autotune.ops.lu.stock import CUBLAS_BATCHED
from autotune.ops.triangular import substitution_kernels
from autotune.ops.triangular.stock import Solving

KERNELS = Path(__file__).with_name("kernels")
_family = Family(__name__)
_PIVOTS = Operand((N,), "int32")
# MAGMA's batched LU solve starts a thread for each right-hand side, and a block holds 1024.
_MAGMA_INVERSE, _MAGMA_SOLVE = Box(Span(1, 1024)), Box(others={NRHS: Span(0, 1024)})
_STAGING = KERNELS / "staging.cu"
_REPAIRS = tuple((_STAGING, f"mend_lu_by_{team}") for team in ("thread", "warp", "block"))
_FACTORS = {"lu": column_major(N, N), "pivots": _PIVOTS}
_SOLUTION = column_major(N, NRHS, is_adjoint_on_the_right=True)
_STOCK_WITH_MAGMA = replace(GPU_STOCK, waits=True, feels_state=True)
_SOLVE_KERNELS = f"{__name__}.routes.steps"


def _factoring_kernels(macro: str, op: str) -> SolveKernels:
    return SolveKernels(
        macro, KERNELS / "thread_factor.cu", KERNELS / "fused_factor.cu", f"{_SOLVE_KERNELS}:{op}"
    )


def _blocked(op: str, *stages: str) -> BlockedKernels:
    return BlockedKernels(("rows", *stages), f"{_SOLVE_KERNELS}:{op}")


INV = Op(
    "inv",
    aten="linalg_inv_ex",
    inputs={"matrices": row_major(N, N)},
    outputs={"inverse": column_major(N, N), "info": INFO},
    reference=f"{__name__}.reference.inv",
    routes=[
        *preferences(),
        # It takes n up to 32, but from n 4 it leaves a larger AX − I than stock on ill-conditioned matrices.
        _family.on(CUBLAS, "cublas_matinv", "matinv", Box(Span(1, 3)), withdrawn=Box(Span(4))),
        _family.on(CUBLAS, "cublas_getri", "getri", Box(Span(1, 384))),
        _family.on(MAGMA, MAGMA_BATCHED, "new_queue", _MAGMA_INVERSE, feels_state=True),
        _family.on(MAGMA, "magma_kept_queue", "kept_queue", _MAGMA_INVERSE),
        _family.on(MAGMA, "magma_lu_torch_solve", "lu_torch_solve", Box(Span(33, 2048)), calls_stock=True),
        _family.on(CUSOLVER, CUSOLVER_LOOP, "loop", Box(batch=Span(1, 8))),
        _family.on(CUSOLVER, "cusolver_8_streams", "streams", WORTH_STREAMS),
        _family.on(
            CUSOLVER,
            "streams_lu_torch_solve",
            "streams_lu_torch_solve",
            Box(Span(128), Span(2, 64)),
            calls_stock=True,
        ),
        *_family.fused("inverse"),
        BLOCKED_ROUTE,
        CPU_STOCK,
        _family.route("lapack_lu_solve", "cpu:lu_solve", device=CPU),
        _family.route("lapack_solve", "cpu:solve", device=CPU),
        _family.route("lapack_triangular", "cpu:triangular", device=CPU),
    ],
    stock=stock.INVERTING,
    hidden_wait=HiddenWait("linalg.inv", looks_for="a singular matrix"),
    magma_routine="getrf",
    shape_on_magma=(96, 32),
    fused=FusedKernels("kInv", KERNELS / "thread_inverse.cu", KERNELS / "fused_inverse.cu"),
    blocked=_blocked("inv", "lu", "substitution"),
    jobs=(*_REPAIRS, *((_STAGING, job) for job in ("stage", "stage_for_matinv", "clamp_pivots"))),
    # So that the range takes in a matrix for each pixel. Each is about 512 MiB, like the largest inputs.
    longest_shapes={
        "float32": (3, 2**24),
        "float64": (2, 2**24),
        "complex64": (2, 2**24),
        "complex128": (2, 2**23),
    },
    peers=f"{__name__}.peers:INV",
    known_rules=(known_rules.OF_2021,),
    patch_through=("lu_factor", "lu_solve"),
)

LU_FACTOR = Op(
    "lu_factor",
    aten="linalg_lu_factor_ex",
    inputs={"matrices": row_major(N, N)},
    outputs={**_FACTORS, "info": INFO},
    reference=f"{__name__}.reference.lu_factor",
    routes=[
        *preferences(too_slow_on_magma=(Box(Span(4097), Span(2, 4)),)),
        _family.on(
            CUBLAS,
            CUBLAS_BATCHED,
            "lu_factor",
            Box(Span(1, 2048)),
            in_pytorch=True,
            # One block works on each matrix.
            too_slow_to_time=(Box(Span(513), Span(1, 2)), Box(Span(1025), Span(1, 8))),
        ),
        _family.cusolver_loop("lu_factor_loop", largest_batch=128),
        _family.on(CUSOLVER, "cusolver_8_streams", "lu_factor_streams", WORTH_STREAMS),
        *_family.magma_batched("lu_factor", Box(Span(1, 2048))),
        *FACTORING_ROUTES,
        BLOCKED_ROUTE,
        CPU_STOCK,
        CPU_LOOP,
    ],
    stock=stock.FACTORING,
    repair=f"{__name__}.routes.nonfinite:repaired_lu_factor",
    fused=_factoring_kernels("kLu", "lu_factor"),
    blocked=_blocked("lu_factor", "lu"),
    jobs=_REPAIRS,
    magma_routine="getrf",
    shape_on_magma=(96, 32),
    largest_n=8192,
    upstream_rule=known_rules.PR_185344,
    untimed_arguments=(
        UntimedArgument("m", "int64_t", is_untimed="m != n", as_timed="n"),
        UntimedArgument("pivot", "bool", is_untimed="!pivot", as_timed="/*pivot=*/true"),
    ),
    peers=f"{__name__}.peers:LU_FACTOR",
)

LU_SOLVE = Op(
    "lu_solve",
    aten="linalg_lu_solve",
    inputs={**_FACTORS, "rhs": row_major(N, NRHS)},
    forms=(LEFT, ADJOINT),
    outputs={"result": _SOLUTION},
    reference=f"{__name__}.reference.lu_solve",
    routes=[
        *preferences(too_slow_on_magma=(Box(batch=Span(9), others={NRHS: Span(1025)}),)),
        _family.on(CUBLAS, CUBLAS_BATCHED, "lu_solve", in_pytorch=True),
        _family.cusolver_loop("lu_solve_loop"),
        *_family.magma_batched("lu_solve", _MAGMA_SOLVE),
        _family.route("triangular", "triangular:lu_solve", in_pytorch=True),
        *SUBSTITUTING_ROUTES,
        BLOCKED_ROUTE,
        CPU_STOCK,
        CPU_LOOP,
        _family.route("lapack_triangular", "cpu:lu_solve_triangular", device=CPU, takes_every_form=True),
    ],
    stock=Solving(),
    magma_routine="getrs",
    fused=substitution_kernels(f"{_SOLVE_KERNELS}:lu_solve"),
    blocked=_blocked("lu_solve", "substitution"),
    untimed_arguments=(
        UntimedArgument("transposed", "bool", is_untimed="transposed", as_timed="/*transposed=*/false"),
    ),
    peers=f"{__name__}.peers:LU_SOLVE",
)

SOLVE = Op(
    "solve",
    aten="_linalg_solve_ex",
    inputs={"matrices": row_major(N, N), "rhs": Operand((N, NRHS), may_be_vector=True)},
    forms=(LEFT,),
    outputs={
        "solution": _SOLUTION,
        **{name: replace(each, is_of_first_input=True) for name, each in {**_FACTORS, "info": INFO}.items()},
    },
    reference=f"{__name__}.reference.solve",
    routes=[
        _STOCK_WITH_MAGMA,
        *FACTORING_ROUTES,
        BLOCKED_ROUTE,
        CPU_STOCK,
        _family.route("lapack_lu_solve", "cpu:solve_by_lu", device=CPU, takes_every_form=True),
    ],
    families=OF_FULL_RANK,
    stock=stock.SOLVING_BY_LU,
    hidden_wait=HiddenWait("torch.linalg.solve", looks_for="a singular matrix"),
    fused=_factoring_kernels("kSolve", "solve"),
    blocked=_blocked("solve", "lu", "substitution"),
    largest_n=4096,
    bench_with_backward=True,
    patch_through=("lu_factor", "lu_solve"),
    peers=f"{__name__}.peers:SOLVE",
)


def _determinant(name: str, outputs: Mapping[str, Operand], **facts: Any) -> Op:
    return Op(
        name,
        aten=f"_linalg_{name}",
        inputs={"matrices": column_major(N, N)},
        outputs={**outputs, **_FACTORS},
        reference=f"{__name__}.reference.{name}",
        routes=[
            _STOCK_WITH_MAGMA,
            *FACTORING_ROUTES,
            BLOCKED_ROUTE,
            CPU_STOCK,
            _family.route("lapack_lu", f"cpu:{name}", device=CPU),
        ],
        is_same_for_transpose=True,
        stock=stock.Determinant(),
        fused=_factoring_kernels("kLu", name),
        blocked=_blocked(name, "lu"),
        patch_through=("lu_factor",),
        peers=f"{__name__}.peers:{name.upper()}",
        **facts,
    )


DET = _determinant("det", {"determinant": Operand(())})
SLOGDET = _determinant(
    "slogdet",
    {"sign": Operand(()), "logarithm": Operand((), REAL)},
    families=OF_FULL_RANK,
    bench_with_backward=True,
)

OPS = (INV, LU_FACTOR, LU_SOLVE, SOLVE, DET, SLOGDET)

# The call whose slowdown was first reported. Stock gives it to cuBLAS, so it makes no cuSOLVER handle.
REPORTED_IN_2021 = INV.problem("float32", n=32, batch=4)
