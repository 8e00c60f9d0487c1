"""Where stock PyTorch loops and waits in the SVD."""

from __future__ import annotations

from autotune.core.problem import Problem
from autotune.core.releases import TorchBuild
from autotune.ops.declaration import longer_side, shorter_side
from autotune.ops.loops import LARGEST_BATCHED, Looping


class Decomposing(Looping):
    def waits(self, build: TorchBuild, problem: Problem) -> set[bool]:
        return {True}

    def loops(self, build: TorchBuild | None, problem: Problem) -> bool:
        return longer_side(problem) > LARGEST_BATCHED

    def is_too_slow_to_race(self, problem: Problem) -> bool:
        return shorter_side(problem) > self.largest_shorter_side

    def each_matrix_us(self, shorter: int, longer: int) -> float:
        return 300 + 15 * shorter

    def longest_batch_to_time(self, problem: Problem) -> float:
        named = problem.values_by_name
        if named.get("full_matrices") and not named.get("compute_uv"):
            return 0  # no function of `torch.linalg` asks for that
        return min(super().longest_batch_to_time(problem), 2**23 / longer_side(problem) ** 2 + 64)
