"""The matrix exponential, in one launch."""

from __future__ import annotations

from pathlib import Path

from autotune.kernels.arguments import Struct, ceil_div
from autotune.kernels.call import Call
from autotune.kernels.kernel import ITEM_BYTES, Kernel
from autotune.kernels.plan import Card, LaunchConfig, Plan, Planner, one_launch

_ARGS = Struct(
    "ExpArgs",
    input="const T*",
    result="T*",
    matrix_stride="i64",
    row_stride="i64",
    column_stride="i64",
    batch="i64",
    n="int",
    is_conjugated="int",
)
_KERNEL = Kernel("expm", Path(__file__).with_name("expm.cu"), _ARGS)
# For each size that a matrix is padded to, the side of a thread's tile.
_TILES = {2: 2, 3: 3, 4: 2, 6: 3, 9: 3, 12: 3, 16: 4, 24: 3, 32: 4, 48: 4, 64: 4}
_THREADS, _SHARED_BYTES = 128, 32 << 10  # a block takes further matrices up to these


def _config(dtype: str, n: int, batch: int = 0) -> LaunchConfig:
    size, tile = next(pair for pair in _TILES.items() if n <= pair[0])
    threads, storage = (size // tile) ** 2, (2 * size + 1) * (size | 1) * ITEM_BYTES[dtype]
    matrices = max(1, min(_THREADS // threads, _SHARED_BYTES // storage))
    build = _KERNEL.build(dtype, SIZE=size, TILE=tile, MATRICES=matrices, STORAGE_BYTES=storage)
    return LaunchConfig(build, ceil_div(batch, matrices), matrices * threads, matrices * storage)


def _plan(call: Call, card: Card) -> Plan:
    matrices, n = call.matrices, call.problem.n
    return one_launch(
        call, card, _config(call.problem.dtype, n, call.batch), input=matrices.start,
        result=call.pointer_to("result"), matrix_stride=matrices.matrix, row_stride=matrices.row,
        column_stride=matrices.vector, batch=call.batch, n=n, is_conjugated=matrices.is_conjugated,
    )  # fmt: skip


EXPM = Planner(_plan, lambda dtype, n: [_config(dtype, n).build])
