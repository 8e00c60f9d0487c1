"""The eigenvalues and eigenvectors of Hermitian matrices."""

from autotune.core.axes import N, Option
from autotune.core.boxes import Box
from autotune.core.names import CUSOLVER, REAL_DTYPES
from autotune.core.problem import Problem
from autotune.core.spans import NO, Span
from autotune.kernels.orthogonal import LARGEST_FOR_A_THREAD
from autotune.ops.common_routes import (
    CPU_LOOP,
    CPU_STOCK,
    FUSED_BLOCK,
    FUSED_THREAD,
    GPU_STOCK,
    Family,
    ending_at,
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
)
from autotune.ops.eigh import stock

UPLO = Option("UPLO", ("L", "U"), ("lower", "upper"), "triangle")
COMPUTE_V = Option("compute_v", (False, True), ("values", "vectors"), "eigh mode", default_at=1)
_family = Family(__name__)
_SILENT_FAULT = (
    "On some matrices of low rank, such as a matrix of ones, cuSOLVER's routine returns vectors that are not "
    "orthonormal, and reports no failure. Our route checks for that, and a patch must decide whether to."
)


def has_vectors(problem: Problem) -> bool:
    return bool(COMPUTE_V.code(problem))


EIGH = Op(
    "eigh",
    aten="_linalg_eigh",
    inputs={"matrices": row_major(N, N)},
    options=(UPLO, COMPUTE_V),
    outputs={"eigenvalues": Operand((N,), REAL), "eigenvectors": column_major(N, N, is_wanted=has_vectors)},
    reference=f"{__name__}.reference",
    routes=[
        GPU_STOCK,
        _family.kernel(FUSED_THREAD, "syevj:THREAD", Box(Span(1, 6)), ending_at(**LARGEST_FOR_A_THREAD)),
        _family.kernel(FUSED_BLOCK, "syevj:BLOCK", Box(Span(1, 128))),
        _family.large(
            "tridiagonal",
            "syev:SYEV",
            Box(Span(33, 4096)),
            by_dtype={"float64": Box(Span(1, 2560), others={COMPUTE_V: NO})},
            dtypes=REAL_DTYPES,
            hard_matrices=4,
        ),
        _family.on(
            CUSOLVER,
            stock.CUSOLVER_BATCHED,
            "batched",
            caveat=_SILENT_FAULT,
            in_pytorch=True,
            takes_batch_in_chunks=True,
            waits=True,
            skips_wait_in_capture=True,
        ),
        _family.on(
            CUSOLVER,
            "cusolver_8_streams",
            "streams",
            Box(Span(128), Span(2, 64)),
            caveat=_SILENT_FAULT,
            in_pytorch=True,
            waits=True,
        ),
        CPU_STOCK,
        CPU_LOOP,
    ],
    functions=(Function("eigvalsh", {COMPUTE_V: False}),),
    is_hermitian=True,
    families=(*OF_ANY_RANK, *BADLY_SCALED[1:]),  # the first two are the same for a Hermitian matrix
    returns_vectors=COMPUTE_V,
    signs_cancel_in=("linalg_pinv.atol_rtol_tensor",),
    keeps_one_route=True,
    stock=stock.Diagonalising(),
    leaves_flaws_to_stock=True,
    largest_n=512,
    large_shapes=(*((n, n, 1) for n in (768, 1024, 1536, 2048, 4096)), (768, 768, 16), (1024, 1024, 4)),
    bench_setting={},
    peers=f"{__name__}.peers:EIGH",
)

OPS = (EIGH,)
