"""The QR factorisation, and least squares by it."""

from dataclasses import replace
from typing import Any

from autotune.core.axes import NRHS, M, N, Option
from autotune.core.names import BLOCKED, CUDA, CUSOLVER, DTYPES
from autotune.core.problem import Problem
from autotune.core.spans import Span
from autotune.ops.common_routes import (
    CPU_LOOP,
    CPU_STOCK,
    GPU_STOCK,
    LARGE,
    LARGEST_SIDE,
    Family,
    sides,
)
from autotune.ops.declaration import (
    OF_ANY_RANK,
    OF_FULL_RANK,
    REAL,
    Op,
    Operand,
    column_major,
    longer_side,
    row_major,
    shorter_side,
)
from autotune.ops.qr import stock

MODE = Option("mode", ("reduced", "complete", "r"))
DRIVER = "gels"  # of `lstsq`. It is the only one on a GPU
_family = Family(__name__)
_LARGEST_N = 4096
RECURSIVE = "recursive"
_TALL_OR_LARGE = sides(Span(513, 2**21), Span(2, LARGEST_SIDE))
_LARGEST_SHORTER_SIDE = dict.fromkeys(DTYPES, 512)  # of a matrix that one block factors
_LARGE_SHAPES = (
    *((2**power, n, 1) for power in range(12, 21, 2) for n in (8, 32, 128, 512)),
    *((n, n, 1) for n in (2304, 3072, 4096, 8192)),
    *((8192, 16, 8), (16384, 64, 8), (16384, 16, 64), (65536, 8, 64), (8192, 256, 16), (3072, 3072, 4)),
    *((8192, 1024, 1), (16384, 4096, 1), (768, 3072, 1), (2304, 8192, 1)),
)
# One block factors such a matrix, where stock's `lstsq` uses the whole card. Few random shapes lie here.
_ONE_LONG_MATRIX = sides(Span(1025), Span(65), Span(1, 1)), sides(Span(65), Span(1025), Span(1, 1))


def basis_size(problem: Problem) -> int:
    return M.code(problem) if problem.get(MODE) == "complete" else shorter_side(problem)


def has_basis(problem: Problem) -> bool:
    return problem.get(MODE) != "r"


QR = Op(
    "qr",
    aten="linalg_qr",
    inputs={"matrices": row_major(M, N)},
    options=(MODE,),
    outputs={
        "basis": column_major(M, basis_size, is_wanted=has_basis),
        "triangle": column_major(basis_size, N),
    },
    reference=f"{__name__}.reference.qr",
    routes=[
        GPU_STOCK,
        *_family.rectangular("geqrf:THREAD", "geqrf:BLOCK", _LARGEST_SHORTER_SIDE),
        _family.large(BLOCKED, "geqrf_blocked:GEQRF", sides(LARGE, LARGE)),
        _family.large(RECURSIVE, "geqrf_recursive:GEQRF", _TALL_OR_LARGE, hard_matrices=4),
        _family.on(
            CUSOLVER,
            "cusolver_8_streams",
            "streams",
            sides(Span(129), Span(16), Span(2, 256)),
            in_pytorch=True,
        ),
        CPU_STOCK,
        CPU_LOOP,
    ],
    families=OF_ANY_RANK,
    keeps_one_route=True,
    stock=stock.StockQr(),
    largest_n=_LARGEST_N,
    large_shapes=_LARGE_SHAPES,
    bench_setting={},
    peers=f"{__name__}.peers:QR",
)


def _serves(device: str, name: str, value: Any) -> bool:
    """That driver assumes full rank, and so has no use for `rcond`."""
    return name == "rcond" or value == DRIVER or (value is None and device == CUDA)


def _never(problem: Problem) -> bool:
    return False


LSTSQ = Op(
    "lstsq",
    aten="linalg_lstsq",
    inputs={
        "matrices": row_major(M, N),
        "rhs": Operand((M, NRHS), may_be_vector=True, has_as_many_dimensions=True),
    },
    outputs={
        "solution": column_major(N, NRHS, cut_from=longer_side),
        "residuals": Operand((NRHS,), REAL, is_wanted=lambda problem: M.code(problem) > problem.n),
        "rank": Operand((), "int64", is_wanted=_never),
        "singular values": Operand((shorter_side,), REAL, is_wanted=_never),
    },
    reference=f"{__name__}.reference.lstsq",
    routes=[
        GPU_STOCK,
        *(
            replace(spec, too_slow_to_time=_ONE_LONG_MATRIX)
            for spec in _family.rectangular("geqrf:GELS_THREAD", "geqrf:GELS_BLOCK", _LARGEST_SHORTER_SIDE)
        ),
        _family.large(BLOCKED, "geqrf_blocked:GELS", sides(LARGE, LARGE)),
        _family.large(RECURSIVE, "geqrf_recursive:GELS", _TALL_OR_LARGE, hard_matrices=4),
        CPU_STOCK,
        CPU_LOOP,
    ],
    serves_argument=_serves,
    families=OF_FULL_RANK,
    stock=stock.LeastSquares(),
    leaves_flaws_to_stock=True,
    largest_n=_LARGEST_N,
    large_shapes=_LARGE_SHAPES,
    bench_setting={},
    peers=f"{__name__}.peers:LSTSQ",
)

OPS = (QR, LSTSQ)
