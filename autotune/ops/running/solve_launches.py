"""How a solve kernel is launched: its build, and how its blocks share out the matrices and their vectors."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch

from autotune.core.problem import Problem
from autotune.errors import PastLimitError
from autotune.gpu.build import Build
from autotune.ops.common_routes import FUSED_THREAD
from autotune.ops.declaration import SolveKernels
from autotune.ops.running import builds
from autotune.ops.running.builds import Panels
from autotune.ops.running.launches import WARP, Card, divided_up
from autotune.ops.running.steps import Steps

# These come from timing the alternatives on an H100.
_THREADS_OF_A_RUN = 128  # as in thread_solves.cuh
_RUN_BYTES = 14 << 10  # of shared memory. Less keeps too few loads in flight, and more too few blocks
_LARGE_FOR_A_THREAD = 6  # in n
_STAGED_BYTES = 24 << 10  # the same, for a block that substitutes with several matrices
_WIDE_FROM_LANES = 256  # for each multiprocessor, that narrow panels would take
_THREADS_TO_FILL = 1536  # for each multiprocessor
_WAVES = 3  # of blocks that only substitute, so that the last leaves little of the card idle
_MAX_VECTORS_A_BLOCK = 2**24  # so that a block counts its panels in 32 bits

BlockShapeOf = Callable[[Build], Sequence[int]]  # its threads, matrices and bytes of shared memory


@dataclass(frozen=True)
class Blocks:
    build: Build
    count: int
    threads: int
    shared_bytes: int
    matrices: int  # the most that one has
    vectors: int
    parts: int = 1  # so many share the vectors of the same matrices


@dataclass(frozen=True)
class Work:
    kernels: SolveKernels
    problem: Problem
    steps: Steps
    matrices: int
    vectors: int  # for each matrix

    @property
    def _item_bytes(self) -> int:
        size: int = getattr(torch, self.problem.dtype).itemsize
        return size

    def _build(self, route: str, panels: Panels | None = None) -> Build:
        return builds.for_a_solve(self.kernels, route, self.problem.dtype, self.problem.n, panels)

    def _run_limits(self) -> tuple[int, int]:
        """Threads and bytes. A large LU leaves registers for few blocks, so each gets more matrices."""
        if not self.steps.factoring or self.problem.n < _LARGE_FOR_A_THREAD:
            return _THREADS_OF_A_RUN, _RUN_BYTES
        return (
            (_THREADS_OF_A_RUN, 24 << 10)
            if self.vectors == 1 or self._item_bytes == 4
            else (2 * WARP, 32 << 10)
        )

    def _in_runs(self, card: Card) -> Blocks:
        n, total = self.problem.n, self.matrices * self.vectors
        has_pivots = self.steps.factoring or (self.steps.substituting and self.steps.substituting.swaps)
        matrix_bytes = (n * n | 1) * self._item_bytes + (n | 1) * 4 * bool(has_pivots)
        vector_bytes = (n | 1) * self._item_bytes * bool(self.steps.substituting)
        threads, run_bytes = self._run_limits()
        fitting = int(run_bytes / (vector_bytes + matrix_bytes / self.vectors))
        threads = threads if fitting >= threads else 2 * WARP
        turns = min(fitting, total // (2 * card.multiprocessors)) // threads
        run = turns * threads if turns else threads if 2 * fitting >= threads else WARP
        matrices = min(run, self.matrices, (run - 2) // self.vectors + 2)
        shared = matrices * matrix_bytes + run * vector_bytes
        return Blocks(self._build(FUSED_THREAD), divided_up(total, run), threads, shared, matrices, run)

    def _panels(self, card: Card) -> Panels:
        narrow = Panels.of(self.problem.dtype, self.problem.n, is_wide=False)
        fills_the_card = (
            self.matrices * self.vectors * narrow.spread > _WIDE_FROM_LANES * card.multiprocessors
        )
        return Panels.of(self.problem.dtype, self.problem.n, is_wide=fills_the_card and self.vectors > 2)

    def _in_teams(self, route: str, card: Card, block_shape_of: BlockShapeOf) -> Blocks:
        if not self.steps.substituting:
            threads, matrices, shared = block_shape_of(build := self._build(route))
            return Blocks(build, divided_up(self.matrices, matrices), threads, shared, matrices, 1)
        panels = self._panels(card)
        build, count = self._build(route, panels), divided_up(self.vectors, panels.vectors)
        matrix_bytes = self.problem.n * panels.column_pitch * self._item_bytes + panels.size
        if self.steps.factoring:
            threads, matrices, shared = block_shape_of(build)
        else:
            threads = 256 if panels.size > 64 else 128
            wanted = divided_up(2 * threads // panels.spread, count)
            matrices = max(
                1, min(wanted, _STAGED_BYTES // matrix_bytes, self.matrices // card.multiprocessors)
            )
            shared = matrices * matrix_bytes
        sets = divided_up(self.matrices, matrices)
        # Each part loads or factors the matrices again, so there are only as many as fill the card.
        at_once = card.multiprocessors * max(1, min(_THREADS_TO_FILL // threads, card.shared_bytes // shared))
        in_a_round = max(1, threads // panels.spread // min(matrices, self.matrices))
        rounds = divided_up(
            divided_up(count, in_a_round), max(1, at_once * (1 if self.steps.factoring else _WAVES) // sets)
        )
        vectors = min(rounds * in_a_round * panels.vectors, _MAX_VECTORS_A_BLOCK)
        parts = divided_up(self.vectors, vectors)
        return Blocks(build, sets * parts, threads, shared, matrices, vectors, parts)

    def blocks(self, route: str, card: Card, block_shape_of: BlockShapeOf) -> Blocks:
        found = self._in_runs(card) if route == FUSED_THREAD else self._in_teams(route, card, block_shape_of)
        if found.shared_bytes > card.shared_bytes:
            raise PastLimitError(
                f"it needs {found.shared_bytes >> 10} KiB of shared memory, and this card has less"
            )
        return found
