"""The matrix exponential."""

from dataclasses import replace

from autotune.core.axes import N
from autotune.core.boxes import Box
from autotune.core.spans import Span
from autotune.ops.common_routes import CPU_LOOP, CPU_STOCK, FUSED_BLOCK, GPU_STOCK, Family
from autotune.ops.declaration import OF_MODERATE_NORM, Op, Operator, row_major

LARGEST_N = 64  # the backward pass calls it at twice the size

MATRIX_EXP = Op(
    "matrix_exp",
    aten=(Operator("linalg_matrix_exp", has_out=False),),
    inputs={"matrices": row_major(N, N)},
    outputs={"result": row_major(N, N)},
    reference=f"{__name__}.reference",
    routes=[
        GPU_STOCK,
        Family(__name__).kernel(FUSED_BLOCK, "expm:EXPM", Box(Span(2, LARGEST_N)), hard_matrices=4),
        CPU_STOCK,
        replace(CPU_LOOP, factory=f"{__name__}.routes.cpu:loop"),
    ],
    families=OF_MODERATE_NORM,
    needs_one_batch_stride=True,
    largest_n=LARGEST_N,
    bench_bounds=(LARGEST_N // 2, 2**17),
    bench_with_backward=True,
    peers=f"{__name__}.peers:MATRIX_EXP",
)

OPS = (MATRIX_EXP,)
