"""What an op's declaration says of stock PyTorch."""

from __future__ import annotations

import math

from autotune.core.boxes import Box
from autotune.core.problem import Problem
from autotune.core.releases import TorchBuild
from autotune.ops.route_spec import RouteSpec


class StockBehaviour:
    """What unpatched PyTorch does in one op on a GPU, beyond giving the answer.

    An op overrides what it knows. These are the cautious answers.
    """

    def waits(self, build: TorchBuild, problem: Problem) -> set[bool]:
        """Whether it waits for the device: every answer that is possible on this build."""
        return {False, True}

    def difference(self, build: TorchBuild, spec: RouteSpec, problem: Problem) -> str | None:
        """How one of the package's routes would answer otherwise, so that a program must not take it."""
        return None

    def newer_kernels(self, build: TorchBuild) -> list[Box]:
        """Where the newest release runs a kernel that this build lacks, and that no route stands for."""
        return []

    def route_in_newest_release(self, problem: Problem) -> str | None:
        """The route that runs what the newest release does, or STOCK where no release differs.

        None where that is not known.
        """
        return None

    def depends_on_layout(self, build: TorchBuild, dtype: str) -> bool:
        """Whether it may keep other factors of the same matrices when they are not contiguous."""
        return False

    def loops_too_long(self, build: TorchBuild, problem: Problem) -> bool:
        """Whether it takes so many matrices one at a time that a program must not wait to time it."""
        return False

    def is_too_slow_to_race(self, problem: Problem) -> bool:
        """Whether a few calls of it would cost a program more than a lesson could save."""
        return False

    def fails_on_size(self, build: TorchBuild, problem: Problem) -> bool:
        """Whether it raises or is wrong on these sizes, whatever the values and the free memory."""
        return False

    def is_failure_of_size(self, build: TorchBuild, problem: Problem, error: RuntimeError) -> bool:
        """Whether stock has raised this only because the batch is so long, where that was not foreseen."""
        return False

    def is_greedy_for_memory(self, build: TorchBuild, problem: Problem) -> bool:
        """Whether its workspace is far larger than its results, so that it may run out where we do not."""
        return False

    def longest_batch_to_time(self, problem: Problem) -> float:
        """For a sweep's own shapes of these sizes, if stock loops over the batch. It may be 0."""
        return math.inf

    def loops_under_magma(self, build: TorchBuild, problem: Problem) -> bool:
        """Whether, with MAGMA preferred, it takes one matrix at a time for minutes."""
        return False
