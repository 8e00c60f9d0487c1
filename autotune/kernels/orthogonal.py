"""Planning for kernels that work by reflections or rotations (orthogonal.cuh, small.cuh, groups.cuh)."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from enum import IntEnum
from itertools import product
from typing import Any, TypeVar

from autotune.core.axes import M
from autotune.core.classes import next_power_of_2
from autotune.kernels.arguments import Struct, ceil_div, round_up
from autotune.kernels.call import Call
from autotune.kernels.kernel import PACK_BYTES, WARP, Build, Kernel
from autotune.kernels.plan import FLAG, Card, LaunchConfig, Plan, PlanBuilder, Planner, one_launch

_STRIDED = Struct(
    "Strided", data="const T*", batch_stride="i64", row_stride="i64", column_stride="i64", is_conjugated="i64"
)
ORTHOGONAL_ARGS = Struct(
    "OrthogonalArgs",
    outputs="void*[3]",  # in the order of the op's results. Matrices are column-major
    workspace="char*",
    flag="int*",
    a=_STRIDED,
    b=_STRIDED,  # the right-hand sides
    batch="i64",
    workspace_bytes="i64",  # for each block
    rows="int",  # of the matrix that is factored
    columns="int",
    of_adjoint="int",  # whether that is the adjoint of a
    count="int",  # the right-hand sides, or the columns of Q, U or V that are wanted
    lanes="int",  # the threads that share a column
    rotating_lanes="int",  # and those that share a pair of columns
    parts="int",  # the blocks that share a matrix. Each factors it, and gives its part of the results
    rotating_pitch="int",  # between the columns that are rotated, in elements
    regions="int[6]",  # in bytes: where each lies in shared memory or, counted down from -1, in the workspace
)
LARGEST_FOR_A_THREAD = {"float32": 6, "float64": 6, "complex64": 6, "complex128": 4}  # rows and columns
CHUNKS = (1, 2, 3, 4, 6, 8)  # the packs that a thread may hold of a column
MAX_THREADS = 512
# For the tests of whether small values may be lost, which kernels and library routes both make.
WIDEST_SPREAD = 10  # scales that differ by less cost no more digits than the bound on small values allows
SLIGHT_FOR_EACH_ROW = 200  # an entry of the diagonal is next to nothing if its row has one n times this large
_THREADS_FOR_SMALL, _SUMS_AT_ONCE, _MAX_BLOCKS = 64, 2, 2**30
_CACHED_BYTES = 24 << 20  # about what the workspaces of all blocks may take, and stay in the L2 cache
_Region = TypeVar("_Region", bound=IntEnum)


@dataclass(frozen=True)
class Groups:
    """How a block's threads are cut into groups. The last three are fields of the argument."""

    threads: int
    chunks: int = 0
    lanes: int = 1
    rotating_lanes: int = 1
    rotating_pitch: int = 0


@dataclass(frozen=True)
class Factorisation:
    """What a kernel is to do. From `rows` to `count`, these are fields of its argument."""

    call: Call
    rows: int
    columns: int
    of_adjoint: bool
    count: int
    may_flag: bool = True

    @classmethod
    def upright(cls, call: Call, count: int) -> Factorisation:
        """A wide matrix is factored as its adjoint."""
        m, n = M.code(call.problem), call.problem.n
        return cls(call, max(m, n), min(m, n), m < n, count)

    def packs_of(self, items: int) -> int:
        return ceil_div(items * self.call.item_bytes, PACK_BYTES)

    def reflection_bytes(self, groups: Groups) -> int:
        return round_up(min(self.rows, self.columns) * groups.lanes, WARP) * groups.chunks * PACK_BYTES

    def groups_for(self, columns: int, card: Card, least_threads: int = WARP) -> Groups:
        """Many lanes make each step short, up to a warp. Once the card is full, few waste less of it."""
        packs = self.packs_of(self.rows)
        fewest, lanes = (
            next_power_of_2(ceil_div(packs, CHUNKS[-1])),
            min(WARP, next_power_of_2(ceil_div(packs, 2))),
        )
        while lanes > fewest and lanes * columns * self.call.batch > MAX_THREADS * card.multiprocessors:
            lanes //= 2
        lanes = max(fewest, lanes)
        threads = round_up(max(least_threads, lanes * columns), max(lanes, WARP))
        return Groups(min(MAX_THREADS, threads), next(c for c in CHUNKS if c * lanes >= packs), lanes)

    def fields(self, groups: Groups) -> dict[str, Any]:
        call = self.call
        a, b = ((v.start, v.matrix, v.row, v.vector, v.is_conjugated) for v in (call.matrices, call.rhs))
        return {
            "outputs": tuple(map(call.pointer_to, call.outputs))[:3],
            "flag": FLAG if self.may_flag else None,
            **{"a": a, "b": b, "batch": call.batch},
            **{name: getattr(self, name) for name in ("rows", "columns", "of_adjoint", "count")},
            **{name: getattr(groups, name) for name in ("lanes", "rotating_lanes", "rotating_pitch")},
        }


def thread_planner(
    kernel: Kernel, factorisation_of: Callable[[Call], Factorisation], **macros: int
) -> Planner:
    """A thread for each matrix, or for each right-hand side."""

    def build(dtype: str, size: int) -> Build:
        return kernel.build(dtype, SIZE=size, THREADS=_THREADS_FOR_SMALL, **macros)

    def plan(call: Call, card: Card) -> Plan:
        what, threads = factorisation_of(call), _THREADS_FOR_SMALL
        size, grid = max(what.rows, what.columns), ceil_div(call.batch * call.nrhs, threads)
        staging = threads // WARP * (WARP + 1) * size**2 * call.item_bytes
        config = LaunchConfig(build(call.problem.dtype, size), grid, threads, staging)
        return one_launch(call, card, config, **what.fields(Groups(threads)), parts=1)

    return Planner(plan, lambda dtype, n: [build(dtype, s + 1) for s in range(LARGEST_FOR_A_THREAD[dtype])])


@dataclass(frozen=True)
class BlockKernel:
    """A block for each matrix. What does not fit into its shared memory goes into a workspace."""

    kernel: Kernel
    chunks: tuple[int, ...] = CHUNKS
    macros: tuple[tuple[str, int], ...] = (("MAX_THREADS", MAX_THREADS),)

    def _build(self, dtype: str, chunks: int, spills: bool) -> Build:
        macros = dict(self.macros, CHUNKS=chunks, SPILLS=spills, SUMS_AT_ONCE=_SUMS_AT_ONCE)
        return self.kernel.build(dtype, **macros)

    def builds(self, dtype: str, n: int) -> list[Build]:
        return [self._build(dtype, *each) for each in product(self.chunks, (False, True))]

    def plan(
        self,
        what: Factorisation,
        card: Card,
        groups: Groups,
        regions: Mapping[_Region, int],
        columns: int = 0,
    ) -> Plan:
        """`regions` has the bytes of each. The first are most used. Blocks may share out `columns`."""
        call, workspace, starts = what.call, 0, []
        shared = round_up(2 * _SUMS_AT_ONCE * groups.threads // WARP * call.item_bytes, PACK_BYTES)
        for size in (round_up(regions[each], PACK_BYTES) for each in sorted(regions)):
            if shared + size <= card.shared_bytes:
                starts.append(shared)
                shared += size
            else:
                starts.append(-1 - workspace)
                workspace += size
        idle = min(card.multiprocessors, _CACHED_BYTES // max(1, workspace)) // call.batch
        parts = max(1, min(ceil_div(columns, groups.threads // groups.lanes), idle))
        grid = min(call.batch, 2 * card.multiprocessors if workspace else _MAX_BLOCKS) * parts
        build, builder = (
            self._build(call.problem.dtype, groups.chunks, workspace > 0),
            PlanBuilder(call, card),
        )
        builder.launch(
            LaunchConfig(build, grid, groups.threads, shared), **what.fields(groups), parts=parts,
            workspace=builder.workspace(grid * workspace, "uint8") if workspace else None,
            workspace_bytes=workspace, regions=tuple(starts),
        )  # fmt: skip
        return builder.plan()
