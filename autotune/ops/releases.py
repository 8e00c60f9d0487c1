"""What differs between PyTorch's releases (docs/releases.md). Nothing else knows one from another."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass, replace

from autotune.core.boxes import Box
from autotune.core.problem import Problem
from autotune.ops.route_spec import RouteSpec

OWN_LU = "pytorch"  # as a library's name: the batched LU kernels that PyTorch has from 2.15


@dataclass(frozen=True)
class Release:
    inverts_by_transpose: bool = False  # `inv` and `solve` factor the transpose of real, contiguous input
    solves_cholesky_in_magma: bool = False
    factors_in_magma: bool = False
    has_lu_thresholds: bool = False  # those of pytorch/pytorch#185344
    has_own_lu: bool = False
    loops_over_eigenproblems: bool = False  # above n 32. From 2.12 it calls XsyevBatched there too


_OF_2_11 = Release(solves_cholesky_in_magma=True, factors_in_magma=True, loops_over_eigenproblems=True)
_RELEASES = {
    (2, 9): replace(_OF_2_11, inverts_by_transpose=True),
    (2, 10): replace(_OF_2_11, inverts_by_transpose=True),
    (2, 11): _OF_2_11,
    (2, 12): Release(factors_in_magma=True),
    (2, 13): Release(factors_in_magma=True, has_lu_thresholds=True),
    (2, 14): Release(factors_in_magma=True, has_lu_thresholds=True),
    (2, 15): Release(has_lu_thresholds=True, has_own_lu=True),
    (2, 16): Release(has_lu_thresholds=True, has_own_lu=True),
}
NEWEST = "{}.{}".format(*max(_RELEASES))


def _possible_releases(version: str) -> list[Release]:
    match = re.match(r"(\d{1,4})\.(\d{1,4})(\.0(?:a|\.dev))?", version)
    number = (int(match[1]), int(match[2])) if match else None
    if match and number in _RELEASES:
        # A nightly or a source build lies somewhere between the last release and its own.
        last = (number[0], number[1] - 1) if match[3] else number
        return [_RELEASES[each] for each in (last, number) if each in _RELEASES]
    if number and number < min(_RELEASES):  # it can be swept, though not rerouted
        return [_RELEASES[min(_RELEASES)]]
    return [release for release in _RELEASES.values() if not release.inverts_by_transpose]


@dataclass(frozen=True)
class TorchBuild:
    """A build that is no known release may behave as any of several. A route must then suit them all."""

    releases: tuple[Release, ...]
    has_magma: bool
    # It splits over 524,280 right-hand sides wrongly, if it was built with CUDA 13.1 or an earlier one.
    splits_wide_solves: bool = True

    @property
    def is_like_the_newest(self) -> bool:
        return set(self.releases) == {_RELEASES[max(_RELEASES)]}

    @classmethod
    def of(cls, version: str, has_magma: bool = True, cuda: str = "") -> TorchBuild:
        cuda_release = tuple(map(int, re.findall(r"\d{1,4}", cuda)[:2]))
        return cls(tuple(_possible_releases(version)), has_magma, splits_wide_solves=cuda_release < (13, 2))


class StockBehaviour:
    """What unpatched PyTorch does in one op on a GPU, beyond giving the answer.

    An op overrides what it knows. These are the cautious answers.
    """

    def waits(self, build: TorchBuild, problem: Problem) -> set[bool]:
        """Whether it waits for the device: every answer that is possible on this build."""
        return {False, True}

    def difference(self, build: TorchBuild, spec: RouteSpec, problem: Problem) -> str | None:
        """How one of the package's routes would answer otherwise, in a way that no repair can hide."""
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
        """Whether it may report another `info` for the same matrices when they are not contiguous."""
        return False

    def loops_too_long(self, build: TorchBuild, problem: Problem) -> bool:
        """Whether it takes so many matrices one at a time that a program must not wait to time it."""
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
