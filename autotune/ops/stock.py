"""What unpatched PyTorch does beyond giving the answer, by release. A route that stands in must keep to it.

This is the only place that knows one release from another (docs/releases.md).
"""

from __future__ import annotations

import functools
import math
import re
from collections.abc import Mapping
from dataclasses import dataclass

from autotune.core.problem import Problem
from autotune.ops import catalog, plugins
from autotune.ops.catalog import CUBLAS, CUSOLVER, MAGMA, REAL_DTYPES

OWN_LU = "pytorch"  # the batched LU kernels that PyTorch has from 2.15
LARGEST_MENDED_ALONE = 384  # above it, cuSOLVER's LU has no one rule for NaN that staging.cu could follow
# Above these sizes MAGMA's LU changes kernels, and even the info of a zero matrix is its own.
_LARGEST_REGULAR_IN_MAGMA = {"float32": 512, "float64": 512, "complex64": 384, "complex128": 256}
_LONGEST_MAGMA_LOOP = 64


@dataclass(frozen=True)
class _Release:
    inverts_by_transpose: bool = False  # `inv` factors the transpose of real, contiguous input
    solves_cholesky_in_magma: bool = False
    factors_in_magma: bool = False
    has_lu_thresholds: bool = False  # those of pytorch/pytorch#185344
    has_own_lu: bool = False


_RELEASES = {
    (2, 9): _Release(inverts_by_transpose=True, solves_cholesky_in_magma=True, factors_in_magma=True),
    (2, 10): _Release(inverts_by_transpose=True, solves_cholesky_in_magma=True, factors_in_magma=True),
    (2, 11): _Release(solves_cholesky_in_magma=True, factors_in_magma=True),
    (2, 12): _Release(factors_in_magma=True),
    (2, 13): _Release(factors_in_magma=True, has_lu_thresholds=True),
    (2, 14): _Release(factors_in_magma=True, has_lu_thresholds=True),
    (2, 15): _Release(has_lu_thresholds=True, has_own_lu=True),
    (2, 16): _Release(has_lu_thresholds=True, has_own_lu=True),
}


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


def suits_own_lu(problem: Problem) -> bool:
    return problem.n >= 256 and 4 <= problem.batch <= 65535


def _lu_library(release: _Release, has_magma: bool, problem: Problem) -> str:
    n, batch = problem.shape
    if release.factors_in_magma and has_magma and batch > 1 and n > (128 if batch <= 16 else 16):
        return MAGMA
    if release.has_own_lu and suits_own_lu(problem):
        return OWN_LU
    if release.has_lu_thresholds:
        return library_by_thresholds(problem)
    return CUSOLVER if batch == 1 or n >= 512 else CUBLAS


def _possible_releases(version: str) -> list[_Release]:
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
class Lu:
    """How stock factors one problem on a GPU."""

    libraries: frozenset[str]  # more than one where the release is not known
    as_cusolver: bool  # cuSOLVER reads NaN as zero, and the others let it spread
    of_transpose: bool  # if the input is contiguous
    is_irregular: bool  # only stock itself can say what NaN and zeros give here


class Stock:
    """A build that is no known release may behave as any of several. A route must then suit them all."""

    def __init__(self, version: str, has_magma: bool = True) -> None:
        self._releases, self._has_magma = _possible_releases(version), has_magma

    def _transposes(self, problem: Problem) -> set[bool]:
        is_real_inverse = problem.op == "inv" and problem.dtype in REAL_DTYPES
        return {is_real_inverse and release.inverts_by_transpose for release in self._releases}

    def lu(self, problem: Problem) -> Lu:
        libraries = frozenset(_lu_library(release, self._has_magma, problem) for release in self._releases)
        return Lu(
            libraries,
            as_cusolver=libraries == {CUSOLVER},
            of_transpose=self._transposes(problem) == {True},
            is_irregular=MAGMA in libraries and problem.n > _LARGEST_REGULAR_IN_MAGMA[problem.dtype],
        )

    def _runs_magma(self, problem: Problem) -> set[bool]:
        if problem.op in ("inv", "lu_factor"):
            return {library == MAGMA for library in self.lu(problem).libraries}
        could = self._has_magma and problem.batch > 1 and problem.op in ("cholesky_solve", "cholesky_inverse")
        return {could and release.solves_cholesky_in_magma for release in self._releases}

    def waits(self, problem: Problem) -> bool:
        """Whether it is sure to wait for the device, as it does where it runs MAGMA."""
        return all(self._runs_magma(problem))

    def may_wait(self, problem: Problem) -> bool:
        return any(self._runs_magma(problem))

    def loops_under_magma(self, problem: Problem) -> bool:
        """With MAGMA preferred, a transposed solve goes one matrix at a time, which can take minutes."""
        return problem.batch > _LONGEST_MAGMA_LOOP and any(self._transposes(problem))

    def _factors_otherwise(self, spec: catalog.RouteSpec, problem: Problem) -> str | None:
        lu = self.lu(problem)
        if len(self._transposes(problem)) > 1:
            return "may report another info than this build of PyTorch"
        if lu.libraries == {spec.library} and not lu.of_transpose:
            return None
        if OWN_LU in lu.libraries or (CUSOLVER in lu.libraries and not lu.as_cusolver):
            return "may treat NaN otherwise than this release of PyTorch"
        # cuBLAS pivots by the modulus, and cuSOLVER and MAGMA by |re| + |im|.
        by_modulus = {library == CUBLAS for library in (spec.library, *lu.libraries)}
        if problem.op == "lu_factor" and problem.dtype not in REAL_DTYPES and len(by_modulus) > 1:
            return "picks other complex pivots than stock"
        if lu.as_cusolver and problem.n > LARGEST_MENDED_ALONE:
            return "treats NaN otherwise than stock"
        return None

    def answers_otherwise(self, spec: catalog.RouteSpec, problem: Problem) -> str | None:
        """The differences between the libraries that no repair can hide."""
        if problem.op in ("inv", "lu_factor"):
            return self._factors_otherwise(spec, problem)
        is_complex, is_single = problem.dtype not in REAL_DTYPES, problem.batch == 1
        if spec.name == "cusolver_batched" and (is_single if problem.op == "cholesky" else is_complex):
            return "treats NaN or infinity otherwise than stock"
        if spec.library == catalog.FUSED and problem.op == "cholesky" and is_single and not problem.upper:
            # From one whole panel on, cuSOLVER's info depends on where its panels end.
            panel = 32 if problem.dtype == "complex128" else 64
            return "treats infinity otherwise than stock" if problem.n >= panel else None
        return None

    def why_ineligible(self, route: str, problem: Problem, device: str) -> str | None:
        """Why this route must not take a program's call, or None."""
        spec = plugins.find(device, problem.op, route)
        if spec is None:
            return f"neither this release nor a plug-in has a route {route}"
        if spec.needs_preference:
            return f"{route} needs the process-wide preference"
        if not spec.takes(problem):
            return f"past the limits of {route}"
        if spec.waits and not self.waits(problem):
            return f"{route} waits for the device, and stock does not"
        is_known = device == catalog.CUDA and spec.library != catalog.PLUGGED
        difference = self.answers_otherwise(spec, problem) if is_known else None
        return difference and f"{route} {difference}"


@functools.cache
def installed() -> Stock:
    """For a process that has torch."""
    import torch

    return Stock(str(torch.__version__), torch.cuda.has_magma)


def on_machine(fingerprint: Mapping[str, str]) -> Stock:
    return Stock(fingerprint.get("torch", ""), has_magma=fingerprint.get("magma") != "unknown")
