"""The eigenproblem of small real matrices, in one launch."""

from __future__ import annotations

from pathlib import Path

from autotune.kernels.arguments import Struct, ceil_div, round_up
from autotune.kernels.call import Call
from autotune.kernels.kernel import WARP, Build, Kernel
from autotune.kernels.plan import FLAG, Card, LaunchConfig, Plan, Planner, one_launch
from autotune.ops.eig import VECTORS

_ARGS = Struct(
    "EigArgs",
    input="const T*",
    values="Complex<Real>*",
    vectors="Complex<Real>*",
    flag="int*",
    matrix_stride="i64",
    row_stride="i64",
    column_stride="i64",
    batch="i64",
    n="int",
)
_KERNEL = Kernel("geev_thread", Path(__file__).with_name("geev_thread.cu"), _ARGS)


def _build(dtype: str, n: int) -> Build:
    return _KERNEL.build(dtype, SIZE=round_up(n, 8))


def _plan(call: Call, card: Card) -> Plan:
    matrices, n, has_vectors = call.matrices, call.problem.n, call.problem.get(VECTORS)
    numbers = 2 * n * n + 4 * n if has_vectors else n * n  # with Z, and a complex vector in two bases
    shared_bytes = WARP * numbers * call.item_bytes
    config = LaunchConfig(_build(call.problem.dtype, n), ceil_div(call.batch, WARP), WARP, shared_bytes)
    return one_launch(
        call, card, config, input=matrices.start, matrix_stride=matrices.matrix, row_stride=matrices.row,
        column_stride=matrices.vector, values=call.pointer_to("eigenvalues"),
        vectors=call.pointer_to("eigenvectors") if has_vectors else None, flag=FLAG, batch=call.batch, n=n,
    )  # fmt: skip


THREAD = Planner(_plan, lambda dtype, n: [_build(dtype, n)])
