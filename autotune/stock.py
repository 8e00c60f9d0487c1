"""What unpatched PyTorch does beyond giving the answer, which a route that stands in for it must keep to."""

from __future__ import annotations

from autotune import catalog, plugins
from autotune.catalog import CUBLAS, CUSOLVER, MAGMA
from autotune.problem import Problem

LARGEST_MENDED_ALONE = 384  # above it, cuSOLVER's LU has no one rule for NaN that staging.cu could follow


def lu_library(n: int, batch: int) -> str:
    if batch == 1:
        return CUSOLVER
    return CUBLAS if n <= 16 or (n <= 128 and batch <= 16) else MAGMA


def waits(problem: Problem) -> bool:
    """For the device. It does where it runs MAGMA, and a PyTorch that has stopped exports no such route."""
    if problem.op in ("inv", "lu_factor"):
        return lu_library(*problem.shape) == MAGMA
    return problem.batch > 1 and problem.op in ("cholesky_solve", "cholesky_inverse")


def _answers_otherwise(spec: catalog.RouteSpec, problem: Problem) -> str | None:
    """The differences between the libraries that no repair can hide."""
    is_complex = problem.dtype not in catalog.REAL_DTYPES
    one_is_cublas = (spec.library == CUBLAS) != (lu_library(*problem.shape) == CUBLAS)
    if problem.op == "lu_factor" and is_complex and one_is_cublas:  # it alone does not pivot by |re| + |im|
        return "picks other complex pivots than stock"
    if problem.op in ("inv", "lu_factor") and problem.batch == 1 and spec.library != CUSOLVER:
        return "treats NaN otherwise than stock" if problem.n > LARGEST_MENDED_ALONE else None
    if spec.name == "cusolver_batched" and (problem.batch == 1 if problem.op == "cholesky" else is_complex):
        return "treats NaN or infinity otherwise than stock"
    if spec.library == catalog.FUSED and (problem.op, problem.batch, problem.upper) == ("cholesky", 1, False):
        # From one whole panel on, cuSOLVER's info depends on where its panels end.
        panel = 32 if problem.dtype == "complex128" else 64
        return "treats infinity otherwise than stock" if problem.n >= panel else None
    return None


def objection(route: str, problem: Problem, device: str) -> str | None:
    """Why this route must not take a program's call, or None."""
    spec = plugins.find(device, problem.op, route)
    if spec is None:
        return f"neither this release nor a plug-in has a route {route}"
    if spec.needs_preference:
        return f"{route} needs the process-wide preference"
    if not spec.takes(problem):
        return f"past the limits of {route}"
    if spec.waits and not waits(problem):
        return f"{route} waits for the device, and stock does not"
    is_known = device == catalog.CUDA and spec.library != catalog.PLUGGED
    difference = _answers_otherwise(spec, problem) if is_known else None
    return difference and f"{route} {difference}"
