"""The eigenvalues and eigenvectors of general matrices."""

from autotune.core.axes import N, Option
from autotune.core.boxes import Box
from autotune.core.names import REAL_DTYPES
from autotune.core.problem import Problem
from autotune.core.releases import TorchBuild
from autotune.core.spans import Span
from autotune.ops.common_routes import CPU_LOOP, CPU_STOCK, FUSED_THREAD, GPU_STOCK, Family
from autotune.ops.declaration import (
    COMPLEX,
    OF_ANY_RANK,
    Function,
    Op,
    Operand,
    Operator,
    column_major,
    row_major,
)
from autotune.ops.loops import Looping

VECTORS = Option("eigenvectors", (False, True), ("values", "vectors"), "eig mode", default_at=1)
LARGEST_N = 512
_family = Family(__name__)


class StockEig(Looping):
    def waits(self, build: TorchBuild, problem: Problem) -> set[bool]:
        return {True}

    def loops(self, build: TorchBuild | None, problem: Problem) -> bool:
        return True

    def each_matrix_us(self, shorter: int, longer: int) -> float:
        return 400 + 70 * shorter

    def longest_batch_to_time(self, problem: Problem) -> float:
        return max(16 if problem.n <= 64 else 2, 30_000 / self.each_matrix_us(problem.n, problem.n))


EIG = Op(
    "eig",
    aten=(
        Operator("linalg_eig", {VECTORS: True}),
        Operator("_linalg_eigvals", {VECTORS: False}, ("eigenvalues",), has_out=False),
    ),
    inputs={"matrices": row_major(N, N)},
    options=(VECTORS,),
    outputs={
        "eigenvalues": Operand((N,), COMPLEX),
        "eigenvectors": column_major(
            N, N, dtype=COMPLEX, is_row_major_on_gpu=True, is_wanted=lambda problem: problem.get(VECTORS)
        ),
    },
    reference=f"{__name__}.reference",
    routes=[
        GPU_STOCK,
        _family.kernel(FUSED_THREAD, "geev:THREAD", Box(Span(1, 16)), dtypes=REAL_DTYPES),
        _family.route(
            "host_lapack",
            "host:load",
            Box(Span(1, LARGEST_N)),
            waits=True,
            takes_batch_in_chunks=True,
            hard_matrices=4,
        ),
        CPU_STOCK,
        CPU_LOOP,
    ],
    functions=(Function("eigvals", {VECTORS: False}),),
    families=OF_ANY_RANK,
    has_free_order=True,
    keeps_one_route=True,
    stock=StockEig(),
    leaves_flaws_to_stock=True,
    largest_n=LARGEST_N // 2,
    bench_bounds=(64, 512),
    peers=f"{__name__}.peers:EIG",
)

OPS = (EIG,)
