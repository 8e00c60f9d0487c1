"""Where stock PyTorch waits in the Cholesky ops, and where another route would treat NaN otherwise."""

from __future__ import annotations

from autotune.core.axes import NRHS, UPPER
from autotune.core.names import FUSED, REAL_DTYPES
from autotune.core.problem import Problem
from autotune.ops.releases import StockBehaviour, TorchBuild
from autotune.ops.route_spec import RouteSpec
from autotune.ops.triangular.stock import has_too_many_vectors

CUSOLVER_BATCHED = "cusolver_batched"
LONGEST_LOOP = 64  # in batch. No route is as slow as a longer loop over cuSOLVER
_ON_NAN = "treats NaN or infinity otherwise than stock"


class Factoring(StockBehaviour):
    def waits(self, build: TorchBuild, problem: Problem) -> set[bool]:
        return {False}

    def difference(self, build: TorchBuild, spec: RouteSpec, problem: Problem) -> str | None:
        if problem.batch > 1:
            return None
        if spec.name == CUSOLVER_BATCHED:
            return _ON_NAN
        # From one whole panel on, cuSOLVER's info depends on where its panels end: infinity, or a bad pivot
        # in a panel's last column, is reported at the start of the next.
        panel = 32 if problem.dtype == "complex128" else 64
        if spec.library == FUSED and not problem.get(UPPER) and problem.n >= panel:
            return "may report another info than stock"
        return None


class Solving(StockBehaviour):
    """The inverse too, which stock solves for."""

    def waits(self, build: TorchBuild, problem: Problem) -> set[bool]:
        could = build.has_magma and problem.batch > 1
        return {could and release.solves_cholesky_in_magma for release in build.releases}

    def fails_on_size(self, build: TorchBuild, problem: Problem) -> bool:
        return has_too_many_vectors(build, problem)

    def loops_too_long(self, build: TorchBuild, problem: Problem) -> bool:
        """A release that counts on MAGMA, but was built without it, solves one matrix at a time."""
        loops = not build.has_magma and all(release.solves_cholesky_in_magma for release in build.releases)
        return loops and problem.batch > LONGEST_LOOP and (problem.get(NRHS) or problem.n) != 1

    def difference(self, build: TorchBuild, spec: RouteSpec, problem: Problem) -> str | None:
        return _ON_NAN if spec.name == CUSOLVER_BATCHED and problem.dtype not in REAL_DTYPES else None
