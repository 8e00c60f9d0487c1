"""How an orthogonal kernel is launched on a problem: its build, its threads and its memory."""

from __future__ import annotations

import struct
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import torch

from autotune.core.axes import M
from autotune.core.classes import rounded_up
from autotune.core.problem import Problem
from autotune.gpu.build import Build
from autotune.ops.declaration import OrthogonalKernels, longer_side, shorter_side
from autotune.ops.registry import OPS
from autotune.ops.running import builds

# The struct Call in orthogonal.cuh: what differs from call to call, and then the rest.
ADDRESSES, CONSTANTS = struct.Struct("5P" + "P3q8x" * 2), struct.Struct("2q14i")
PACK_BYTES, WARP, MAX_THREADS = 16, 32, 512
_THREADS_OF_SMALL, _REGIONS, _SUMS_AT_ONCE = 64, 6, 2  # as in small.cuh, orthogonal.cuh and groups.cuh
_MAX_BLOCKS = 2**30
_CACHED_BYTES = 24 << 20  # about what the workspaces of all blocks may take, and stay in the L2 cache


def divided_up(count: int, size: int) -> int:
    return -(-count // size)


def kernels_for(problem: Problem) -> OrthogonalKernels:
    kernels = OPS[problem.op].fused
    assert isinstance(kernels, OrthogonalKernels)
    return kernels


@dataclass(frozen=True)
class Card:
    shared_bytes: int  # for one block
    multiprocessors: int


@dataclass(frozen=True)
class Launch:
    build: Build
    blocks: int
    threads: int
    shared_bytes: int
    workspace_bytes: int  # in all
    constants: bytes


@dataclass(frozen=True)
class Team:
    """A block's threads, and the fields of the kernel's argument that depend on them."""

    threads: int
    chunks: int = 0
    lanes: int = 1
    rotating_lanes: int = 1
    rotating_pitch: int = 0


@dataclass(frozen=True)
class Task:
    """What a kernel is to do. The fields from `rows` on are those of its argument."""

    problem: Problem
    rows: int
    columns: int
    of_adjoint: bool
    count: int

    @classmethod
    def upright(cls, problem: Problem, count: int) -> Self:
        """A wide matrix is factored as its adjoint."""
        return cls(problem, longer_side(problem), shorter_side(problem), M.code(problem) < problem.n, count)

    @property
    def item_bytes(self) -> int:
        size: int = getattr(torch, self.problem.dtype).itemsize
        return size

    def packs_of(self, items: int) -> int:
        return divided_up(items * self.item_bytes, PACK_BYTES)

    def vector_bytes(self, team: Team) -> int:
        """For all of its reflections."""
        return divided_up(min(self.rows, self.columns) * team.lanes, WARP) * WARP * team.chunks * PACK_BYTES

    def _constants(self, team: Team, parts: int = 1, workspace: int = 0, starts: Sequence[int] = ()) -> bytes:
        return CONSTANTS.pack(
            self.problem.batch, workspace, self.rows, self.columns, self.of_adjoint, self.count, team.lanes,
            team.rotating_lanes, parts, team.rotating_pitch, *starts, *[0] * (_REGIONS - len(starts)),
        )  # fmt: skip

    def by_threads(self, items: int) -> Launch:
        size, team = max(self.rows, self.columns), Team(_THREADS_OF_SMALL)
        staging = team.threads // WARP * (WARP + 1) * size**2 * self.item_bytes
        build = builds.for_a_thread(kernels_for(self.problem), self.problem.dtype, size)
        return Launch(build, divided_up(items, team.threads), team.threads, staging, 0, self._constants(team))

    def lanes_for_a_column(self, columns: int, card: Card) -> int:
        """Many make each step short, up to a warp. Once the card is full, few waste less of it."""
        packs = self.packs_of(self.rows)
        fewest, lanes = (
            rounded_up(divided_up(packs, builds.CHUNKS[-1])),
            min(WARP, rounded_up(divided_up(packs, 2))),
        )
        while lanes > fewest and lanes * columns * self.problem.batch > MAX_THREADS * card.multiprocessors:
            lanes //= 2
        return max(fewest, lanes)

    def team_for_columns(self, columns: int, card: Card, least_threads: int = WARP) -> Team:
        lanes = self.lanes_for_a_column(columns, card)
        chunks = next(count for count in builds.CHUNKS if count * lanes >= self.packs_of(self.rows))
        unit = max(lanes, WARP)
        return Team(
            min(MAX_THREADS, divided_up(max(least_threads, lanes * columns), unit) * unit), chunks, lanes
        )

    def by_blocks(self, card: Card, team: Team, regions: Sequence[int], shared_columns: int = 0) -> Launch:
        """`regions` has the bytes of each, the most used first. Blocks may share out so many columns."""
        shared, workspace, starts = 2 * _SUMS_AT_ONCE * team.threads // WARP * self.item_bytes, 0, []
        shared = divided_up(shared, PACK_BYTES) * PACK_BYTES
        for size in (divided_up(each, PACK_BYTES) * PACK_BYTES for each in regions):
            if shared + size <= card.shared_bytes:
                starts.append(shared)
                shared += size
            else:
                starts.append(-1 - workspace)
                workspace += size
        batch, rounds = self.problem.batch, divided_up(shared_columns, team.threads // team.lanes)
        idle = min(card.multiprocessors, _CACHED_BYTES // max(1, workspace)) // batch
        parts = max(1, min(rounds, idle))
        blocks = min(batch, 2 * card.multiprocessors if workspace else _MAX_BLOCKS) * parts
        build = builds.for_a_block(
            kernels_for(self.problem), self.problem.dtype, team.chunks, spills=workspace > 0
        )
        constants = self._constants(team, parts, workspace, starts)
        return Launch(build, blocks, team.threads, shared, blocks * workspace, constants)
