"""Which library stock PyTorch factors with, by release, and what follows for a route that stands in."""

from __future__ import annotations

import math
from dataclasses import dataclass

from autotune.core.boxes import Box
from autotune.core.names import CUBLAS, CUSOLVER, FUSED, MAGMA, REAL_DTYPES
from autotune.core.problem import Problem
from autotune.core.spans import Span
from autotune.ops.common_routes import CUSOLVER_LOOP
from autotune.ops.releases import OWN_LU, Release, StockBehaviour, TorchBuild
from autotune.ops.route_spec import RouteSpec
from autotune.ops.triangular.stock import has_too_many_vectors

LARGEST_MENDED_ALONE = 384  # above it, cuSOLVER's LU may take panels, which staging.cu does not follow
# Above these sizes MAGMA's LU changes kernels, and even the info of a zero matrix is its own.
_LARGEST_REGULAR_IN_MAGMA = {"float32": 512, "float64": 512, "complex64": 384, "complex128": 256}
_LONGEST_MAGMA_LOOP = 64
_OF_OWN_LU = Box(Span(256), Span(4, 65535))
CUBLAS_BATCHED = "cublas_batched"
_WIDEST_PANEL = 512  # of cuSOLVER's LU


def library_by_thresholds(problem: Problem) -> str:
    """How pytorch/pytorch#185344 chooses between cuBLAS's batched LU and a loop over cuSOLVER's."""
    batch, is_single_precision = problem.batch, problem.dtype in ("float32", "complex64")
    if batch == 2:
        threshold = 16800 if is_single_precision else 4400
    elif is_single_precision:
        threshold = 18600 * batch
    else:
        threshold = (16600 if problem.dtype == "float64" else 5200) * batch * math.isqrt(batch)
    return CUSOLVER if batch == 1 or problem.n**2 > threshold else CUBLAS


def starts_of_cusolvers_panels(n: int) -> list[int]:
    """Where its LU loads a panel, and so reads NaN as zero. Longer columns get narrower panels."""
    starts: list[int] = []
    for first in range(0, n, _WIDEST_PANEL):
        width = _WIDEST_PANEL if n - first <= _WIDEST_PANEL else 256 if n - first <= 1536 else 64
        starts += range(first, min(first + _WIDEST_PANEL, n), width)
    return starts


def route_by_thresholds(problem: Problem) -> str:
    return CUSOLVER_LOOP if library_by_thresholds(problem) == CUSOLVER else CUBLAS_BATCHED


def suits_own_lu(problem: Problem) -> bool:
    return problem in _OF_OWN_LU


def _lu_library(release: Release, has_magma: bool, problem: Problem) -> str:
    n, batch = problem.shape
    if release.factors_in_magma and has_magma and batch > 1 and n > (128 if batch <= 16 else 16):
        return MAGMA
    if release.has_own_lu and suits_own_lu(problem):
        return OWN_LU
    if release.has_lu_thresholds:
        return library_by_thresholds(problem)
    return CUSOLVER if batch == 1 or n >= 512 else CUBLAS


@dataclass(frozen=True)
class Lu:
    """How stock factors one problem on a GPU."""

    libraries: frozenset[str]  # more than one where the release is not known
    as_cusolver: bool  # cuSOLVER reads NaN as zero, and the others let it spread
    of_transpose: bool  # if the input is contiguous
    is_irregular: bool  # only stock itself can say what NaN and zeros give here


class Factoring(StockBehaviour):
    """Stock's ways in an op that starts with an LU."""

    def __init__(self, *, returns_pivots: bool) -> None:
        self._returns_pivots = returns_pivots

    def _transposes(self, build: TorchBuild, dtype: str) -> set[bool]:
        could = not self._returns_pivots and dtype in REAL_DTYPES
        return {could and release.inverts_by_transpose for release in build.releases}

    def lu(self, build: TorchBuild, problem: Problem) -> Lu:
        libraries = frozenset(_lu_library(release, build.has_magma, problem) for release in build.releases)
        return Lu(
            libraries,
            as_cusolver=libraries == {CUSOLVER},
            of_transpose=self._transposes(build, problem.dtype) == {True},
            is_irregular=MAGMA in libraries and problem.n > _LARGEST_REGULAR_IN_MAGMA[problem.dtype],
        )

    def waits(self, build: TorchBuild, problem: Problem) -> set[bool]:
        return {library == MAGMA for library in self.lu(build, problem).libraries}

    def newer_kernels(self, build: TorchBuild) -> list[Box]:
        return [] if all(release.has_own_lu for release in build.releases) else [_OF_OWN_LU]

    def route_in_newest_release(self, problem: Problem) -> str | None:
        return route_by_thresholds(problem) if self._returns_pivots and not suits_own_lu(problem) else None

    def depends_on_layout(self, build: TorchBuild, dtype: str) -> bool:
        return any(self._transposes(build, dtype))

    def loops_under_magma(self, build: TorchBuild, problem: Problem) -> bool:
        """A transposed solve goes one matrix at a time there."""
        return problem.batch > _LONGEST_MAGMA_LOOP and any(self._transposes(build, problem.dtype))

    def difference(self, build: TorchBuild, spec: RouteSpec, problem: Problem) -> str | None:
        lu = self.lu(build, problem)
        if len(self._transposes(build, problem.dtype)) > 1:
            return "may report another info than this build of PyTorch"
        if lu.libraries == {spec.library} and not lu.of_transpose:
            return None
        if OWN_LU in lu.libraries or (CUSOLVER in lu.libraries and not lu.as_cusolver):
            return "may treat NaN otherwise than this release of PyTorch"
        # cuBLAS pivots by the modulus, and cuSOLVER and MAGMA by |re| + |im|.
        # Our kernels can do either.
        by_modulus = {library == CUBLAS for library in (spec.library, *lu.libraries) if library != FUSED}
        if self._returns_pivots and problem.dtype not in REAL_DTYPES and len(by_modulus) > 1:
            return "picks other complex pivots than stock"
        if lu.as_cusolver and problem.n > LARGEST_MENDED_ALONE and spec.library != FUSED:
            return "treats NaN otherwise than stock"
        # Past its first panel, cuSOLVER can lose a complex infinity, and return finite numbers.
        if lu.as_cusolver and problem.n > _WIDEST_PANEL and problem.dtype not in REAL_DTYPES:
            return "treats infinity otherwise than stock"
        return None


class SolvingByLu(Factoring):
    """`solve`. Its routes follow IEEE arithmetic, and no library's ways with NaN."""

    def difference(self, build: TorchBuild, spec: RouteSpec, problem: Problem) -> str | None:
        is_unknown = len(self._transposes(build, problem.dtype)) > 1
        return "may return another LU than this build of PyTorch differentiates" if is_unknown else None

    def fails_on_size(self, build: TorchBuild, problem: Problem) -> bool:
        return has_too_many_vectors(build, problem)


class Determinant(StockBehaviour):
    def waits(self, build: TorchBuild, problem: Problem) -> set[bool]:
        return FACTORING.waits(build, problem)


INVERTING, FACTORING = Factoring(returns_pivots=False), Factoring(returns_pivots=True)
SOLVING_BY_LU = SolvingByLu(returns_pivots=False)
