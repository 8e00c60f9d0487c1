"""The triangular solve, whose kernels also solve with an LU or a Cholesky factor."""

from pathlib import Path

from autotune.core.axes import LEFT, NRHS, UNITRIANGULAR, UPPER, N
from autotune.core.boxes import Box
from autotune.core.names import CPU, CUBLAS
from autotune.core.spans import Span
from autotune.ops.common_routes import (
    BLOCKED_ROUTE,
    CPU_LOOP,
    CPU_STOCK,
    GPU_STOCK,
    SUBSTITUTING_ROUTES,
    Family,
)
from autotune.ops.declaration import SUBSTITUTION, BlockedKernels, Op, SolveKernels, column_major, row_major
from autotune.ops.triangular import stock

KERNELS = Path(__file__).with_name("kernels")
_family = Family(__name__)


def substitution_kernels(steps: str) -> SolveKernels:
    return SolveKernels(
        SUBSTITUTION, KERNELS / "thread_substitution.cu", KERNELS / "team_substitution.cu", steps
    )


SOLVE_TRIANGULAR = Op(
    "solve_triangular",
    aten="linalg_solve_triangular",
    inputs={"factor": column_major(N, N), "rhs": row_major(N, NRHS)},
    options=(UPPER,),
    forms=(LEFT, UNITRIANGULAR),
    outputs={"solution": column_major(N, NRHS, is_row_major_beside_adjoint=True)},
    reference=f"{__name__}.reference",
    routes=[
        GPU_STOCK,
        *SUBSTITUTING_ROUTES,
        BLOCKED_ROUTE,
        # Only for where stock fails, and the kernels do not reach.
        _family.on(
            CUBLAS,
            "cublas_in_parts",
            "in_parts",
            Box(others={NRHS: Span(stock.FIRST_WRONG_NRHS)}),
            takes_every_form=True,
        ),
        CPU_STOCK,
        CPU_LOOP,
        _family.route("lapack_reflected", "cpu:reflected", device=CPU, takes_every_form=True),
    ],
    stock=stock.Solving(),
    gets_negated_views=True,
    fused=substitution_kernels(f"{__name__}.routes.steps:solve"),
    blocked=BlockedKernels(("substitution",), f"{__name__}.routes.steps:solve"),
    largest_n=4096,
    peers=f"{__name__}.peers:SOLVE_TRIANGULAR",
)

OPS = (SOLVE_TRIANGULAR,)
