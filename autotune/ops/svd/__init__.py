"""The singular value decomposition."""

from autotune.core.axes import M, N, Option
from autotune.core.names import CUSOLVER
from autotune.core.problem import Problem
from autotune.core.spans import Span
from autotune.ops.common_routes import (
    CPU_LOOP,
    CPU_STOCK,
    GPU_STOCK,
    Family,
    sides,
)
from autotune.ops.declaration import (
    BADLY_SCALED,
    OF_ANY_RANK,
    REAL,
    Function,
    Op,
    Operand,
    column_major,
    row_major,
    shorter_side,
)
from autotune.ops.svd import stock

FULL_MATRICES = Option("full_matrices", (False, True), ("reduced", "full"), "form", default_at=1)
COMPUTE_UV = Option("compute_uv", (False, True), ("values", "vectors"), "svd mode", default_at=1)
REDUCED, VALUES_ALONE = {FULL_MATRICES: False, COMPUTE_UV: True}, {FULL_MATRICES: False, COMPUTE_UV: False}
_PINV = "linalg_pinv.atol_rtol_tensor"
_family = Family(__name__)
_LARGEST_ROTATED = {"float32": 256, "float64": 256, "complex64": 256, "complex128": 128}


def has_vectors(problem: Problem) -> bool:
    return bool(COMPUTE_UV.code(problem))


def left_count(problem: Problem) -> int:
    return M.code(problem) if FULL_MATRICES.code(problem) else shorter_side(problem)


def right_count(problem: Problem) -> int:
    return problem.n if FULL_MATRICES.code(problem) else shorter_side(problem)


SVD = Op(
    "svd",
    aten="_linalg_svd",
    inputs={"matrices": row_major(M, N)},
    options=(FULL_MATRICES, COMPUTE_UV),
    outputs={
        "U": column_major(M, left_count, is_wanted=has_vectors),
        "S": Operand((shorter_side,), REAL),
        "Vh": column_major(right_count, N, is_wanted=has_vectors, is_adjoint_on_gpu=True),
    },
    reference=f"{__name__}.reference",
    routes=[
        GPU_STOCK,
        *_family.rectangular("gesvj:THREAD", "gesvj:BLOCK", _LARGEST_ROTATED),
        _family.on(
            CUSOLVER,
            "cusolver_qr_first",
            "qr_first",
            sides(Span(33), Span(1, 32), Span(2, 256)),
            waits=True,
            in_pytorch=True,
            calls_stock=True,
        ),
        _family.route(
            "gram", "gram:load", sides(Span(33), Span(33)), waits=True, gains_with_size=True, hard_matrices=4
        ),
        CPU_STOCK,
        CPU_LOOP,
    ],
    functions=(
        Function("pinv", REDUCED),
        Function("svdvals", VALUES_ALONE),
        Function("matrix_rank", VALUES_ALONE),
    ),
    families=(*OF_ANY_RANK, *BADLY_SCALED),
    returns_vectors=COMPUTE_UV,
    signs_cancel_in=(_PINV,),
    shortcuts={_PINV: f"{__name__}.routes.pinv"},
    keeps_one_route=True,
    stock=stock.Decomposing(),
    leaves_flaws_to_stock=True,
    largest_n=4096,
    large_shapes=(
        *((n, n, 1) for n in (768, 1024, 2048)),
        *((16384, 128, 1), (8192, 256, 1), (32768, 1024, 1), (512, 8192, 1), (1024, 1024, 2)),
    ),
    bench_setting=REDUCED,
    peers=f"{__name__}.peers:SVD",
)

OPS = (SVD,)
