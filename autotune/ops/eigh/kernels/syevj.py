"""The Hermitian eigenproblem by Jacobi's method, in one launch."""

from __future__ import annotations

from enum import IntEnum
from pathlib import Path

from autotune.kernels.arguments import ceil_div, round_up
from autotune.kernels.call import Call
from autotune.kernels.kernel import WARP, Kernel
from autotune.kernels.orthogonal import (
    ORTHOGONAL_ARGS,
    SLIGHT_FOR_EACH_ROW,
    BlockKernel,
    Factorisation,
    Groups,
    thread_planner,
)
from autotune.kernels.plan import Card, Plan, Planner
from autotune.ops.eigh import UPLO, has_vectors


class Region(IntEnum):
    ROTATIONS, VALUES, ORDER, MATRIX, VECTORS = range(5)


_MAX_THREADS = 768  # more would wait longer at the barriers than they save
_THREAD = Kernel("syevj_thread", Path(__file__).with_name("syevj_thread.cu"), ORTHOGONAL_ARGS)
_BLOCK = BlockKernel(
    Kernel("syevj_block", Path(__file__).with_name("syevj_block.cu"), ORTHOGONAL_ARGS, (Region,)),
    chunks=(0,),  # it holds no column in registers
    macros=(("MAX_THREADS", _MAX_THREADS), ("SLIGHT_FOR_EACH_ROW", SLIGHT_FOR_EACH_ROW)),
)


def _factorisation_of(call: Call) -> Factorisation:
    n = call.problem.n
    return Factorisation(call, n, n, call.problem.get(UPLO) == "U", n * has_vectors(call.problem))


def _plan(call: Call, card: Card) -> Plan:
    what, pairs = _factorisation_of(call), ceil_div(call.problem.n, 2)
    turns = ceil_div(pairs, _MAX_THREADS // pairs)
    groups = Groups(round_up(pairs * ceil_div(pairs, turns), WARP), rotating_pitch=2 * pairs)
    column_bytes = 2 * pairs * call.item_bytes
    regions = {
        **dict.fromkeys((Region.ROTATIONS, Region.VALUES, Region.ORDER), column_bytes),
        Region.MATRIX: 2 * pairs * column_bytes,
        Region.VECTORS: 2 * pairs * column_bytes * bool(what.count),
    }
    return _BLOCK.plan(what, card, groups, regions)


THREAD = thread_planner(_THREAD, _factorisation_of, SLIGHT_FOR_EACH_ROW=SLIGHT_FOR_EACH_ROW)
BLOCK = Planner(_plan, _BLOCK.builds)
