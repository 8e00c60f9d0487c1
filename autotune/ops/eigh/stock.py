"""Where stock PyTorch loops, waits and fails in `eigh`."""

from __future__ import annotations

import re

from autotune.core.names import STOCK
from autotune.core.problem import Problem
from autotune.core.releases import TorchBuild
from autotune.errors import is_out_of_memory
from autotune.ops.loops import LARGEST_BATCHED, Looping

CUSOLVER_BATCHED = "cusolver_batched"
# Stock gives cuSOLVER a whole batch at once, which takes a quarter of a MiB or more for each matrix.
_LONGEST_BATCH, _LONGEST_MODEST_BATCH = 65535, 8192
# Some builds say so from about 32,000 matrices.
_REFUSES_THE_BATCH = re.compile(r"CUSOLVER_STATUS_\w+.*XsyevBatched")
BY_JACOBI = range(32, 513)  # the sizes at which a loop calls syevj, in float32


def may_run_jacobi(build: TorchBuild, problem: Problem) -> bool:
    """In its loop over the batch. That method keeps the small eigenvalues of a graded matrix."""
    loops = any(release.loops_over_eigenproblems for release in build.releases)
    return loops and problem.dtype == "float32" and problem.n in BY_JACOBI


class Diagonalising(Looping):
    def waits(self, build: TorchBuild, problem: Problem) -> set[bool]:
        return {True}

    def loops(self, build: TorchBuild | None, problem: Problem) -> bool:
        in_this_build = build is None or all(release.loops_over_eigenproblems for release in build.releases)
        return in_this_build and problem.n > LARGEST_BATCHED

    def route_in_newest_release(self, problem: Problem) -> str | None:
        return CUSOLVER_BATCHED if problem.n > LARGEST_BATCHED else STOCK

    def each_matrix_us(self, shorter: int, longer: int) -> float:
        return 200 + 10 * shorter

    def longest_batch_to_time(self, problem: Problem) -> float:
        return min(super().longest_batch_to_time(problem), _LONGEST_MODEST_BATCH)

    def fails_on_size(self, build: TorchBuild, problem: Problem) -> bool:
        return problem.batch > _LONGEST_BATCH and not self.loops(build, problem)

    def is_failure_of_size(self, build: TorchBuild, problem: Problem, error: RuntimeError) -> bool:
        ran_out = is_out_of_memory(error) and self.is_greedy_for_memory(build, problem)
        return ran_out or (problem.batch > 1 and bool(_REFUSES_THE_BATCH.search(str(error))))

    def is_greedy_for_memory(self, build: TorchBuild, problem: Problem) -> bool:
        return problem.batch > _LONGEST_MODEST_BATCH // 8 and not self.loops(build, problem)
