"""The builds that a route may ask for, so that a sweep can compile them ahead."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import product

from autotune.core.names import BLOCKED, FUSED, LIBRARIES
from autotune.gpu.build import Build
from autotune.ops.common_routes import FUSED_THREAD, LARGEST_FOR_A_THREAD
from autotune.ops.declaration import OrthogonalKernels, SolveKernels
from autotune.ops.registry import OPS
from autotune.ops.route_spec import RouteSpec
from autotune.ops.running.blocked.builds import of_stages
from autotune.ops.running.builds import (
    CHUNKS,
    Panels,
    for_a_block,
    for_a_solve,
    for_a_thread,
    for_job,
    for_problem,
)


def _orthogonal(kernels: OrthogonalKernels, spec: RouteSpec, dtype: str) -> set[Build]:
    if spec.name == FUSED_THREAD:
        return {for_a_thread(kernels, dtype, size) for size in range(1, LARGEST_FOR_A_THREAD[dtype] + 1)}
    every = product(CHUNKS if kernels.holds_columns else (0,), (False, True))
    return {for_a_block(kernels, dtype, chunks, spills=spills) for chunks, spills in every}


def needed_by(spec: RouteSpec, dtype: str, sizes: Iterable[int]) -> set[Build]:
    """All that a route on a GPU may compile for these values of n."""
    if spec.library != FUSED:
        return {for_job(source, job, dtype) for source, job in OPS[spec.op].jobs if spec.library in LIBRARIES}
    taken = spec.limits_for(dtype).n
    if spec.name == BLOCKED and (blocked := OPS[spec.op].blocked):
        own = [n for n in sizes if n in taken]
        return of_stages(blocked.stages, dtype, own) if own else set()
    if isinstance(kernels := OPS[spec.op].fused, OrthogonalKernels):
        return _orthogonal(kernels, spec, dtype)
    if isinstance(kernels, SolveKernels):
        solves = OPS[spec.op].rhs_at is not None
        return {
            for_a_solve(
                kernels, spec.name, dtype, n, Panels.of(dtype, n, is_wide=is_wide) if solves else None
            )
            for n, is_wide in product(filter(taken.__contains__, sizes), (False, True))
        }
    return {for_problem(spec.name, spec.op, dtype, n) for n in sizes if n in taken}
