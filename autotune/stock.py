"""What unpatched PyTorch does beyond giving the answer, which a route that stands in for it must keep to."""

from __future__ import annotations

from autotune import catalog
from autotune.problem import Problem

LARGEST_MENDED_ALONE = 384  # above it, cuSOLVER's LU has no one rule for NaN that staging.cu could follow


def waits(problem: Problem) -> bool:
    """For the device. It does where it runs MAGMA, and a PyTorch that has stopped exports no such route."""
    n, batch = problem.shape
    if problem.op in ("inv", "lu_factor"):
        return batch > 1 and n > 16 and (n > 128 or batch > 16)
    return batch > 1 and problem.op in ("cholesky_solve", "cholesky_inverse")


def objection(route: str, problem: Problem, device: str) -> str | None:
    """Why this route must not take a program's call, or None."""
    spec = catalog.routes_on(device, problem.op).get(route)
    if spec is None:
        return f"this release has no route {route}"
    if spec.needs_preference:
        return f"{route} needs the process-wide preference"
    if problem not in spec.limits:
        return f"past the limits of {route}"
    if spec.waits and not waits(problem):
        return f"{route} waits for the device, and stock does not"
    mendable = problem.op in ("inv", "lu_factor") and problem.n <= LARGEST_MENDED_ALONE
    has_info = problem.op in ("inv", "lu_factor", "cholesky")
    if device == catalog.CUDA and problem.batch == 1 and has_info and not (spec.loops or mendable):
        return f"{route} reports NaN in a single matrix otherwise than stock"
    return None
