"""The builds of the package's kernels. Each serves a range of n, so that few are ever compiled."""

from __future__ import annotations

import struct
from collections.abc import Iterable
from itertools import product
from pathlib import Path

from autotune.core.names import CUDA, FUSED, LIBRARIES
from autotune.gpu.build import Build
from autotune.ops.common_routes import FUSED_THREAD, LARGEST_FOR_A_THREAD
from autotune.ops.declaration import FusedKernels, OrthogonalKernels
from autotune.ops.registry import OPS, routes_of
from autotune.ops.route_spec import RouteSpec

HEADERS = Path(__file__).with_name("headers")
KERNEL, BLOCK_SHAPE = "autotune_fused", "autotune_block"
CALL = struct.Struct("3P4q3i4x")  # the struct Call in fused.cuh
STAGING_KERNEL, STAGING = "autotune_stage", struct.Struct("14q")  # the struct Staging in staging.cuh

_SCALARS = {
    "float32": "float",
    "float64": "double",
    "complex64": "Complex<float>",
    "complex128": "Complex<double>",
}
# By the largest n: the lanes of a group, and the groups of a team (tiles.cuh). See benchmarks/tiles.py.
_TILES = {
    "fused_warp": {8: (8, 1), 16: (16, 1), 24: (32, 1), 32: (32, 1)},
    "fused_block": {
        32: (32, 4),
        48: (16, 4),
        64: (32, 4),
        96: (32, 4),
        128: (32, 8),
        160: (32, 8),
        192: (32, 8),
        240: (32, 8),
    },
}
CHUNKS = (1, 2, 3, 4, 6, 8)  # the packs of 16 bytes that a thread may hold of a column (householder.cuh)
_TIGHT = 16, 16
# By dtype and size. With four groups most of this tile would spill, past an A100's shared memory.
_WIDER_TEAMS = {("complex128", 96): (32, 8)}


def _build(source: Path, dtype: str, *macros: str) -> Build:
    return Build(source, (f"SCALAR={_SCALARS[dtype]}", *macros), HEADERS)


def for_job(source: Path, job: str, dtype: str) -> Build:
    """`job` is one of the functions in that source."""
    return _build(source, dtype, f"JOB={job}")


def _kernels_of(op: str) -> FusedKernels:
    kernels = OPS[op].fused
    if not isinstance(kernels, FusedKernels):
        raise ValueError(f"{op} declares no tiled kernels")
    return kernels


def tiled(op: str, dtype: str, size: int, lanes: int, groups: int) -> Build:
    kernels = _kernels_of(op)
    macros = f"OP={kernels.macro}", f"SIZE={size}", f"LANES={lanes}", f"GROUPS={groups}"
    return _build(kernels.for_a_team, dtype, *macros)


def for_problem(route: str, op: str, dtype: str, n: int) -> Build:
    if route not in _TILES:
        kernels = _kernels_of(op)
        return _build(kernels.for_a_thread, dtype, f"OP={kernels.macro}", f"SIZE={n}")
    size = min(size for size in _TILES[route] if size >= n)
    largest = routes_of(op, CUDA)[route].limits_for(dtype).n.nearest(size)
    team = _WIDER_TEAMS.get((dtype, size), _TILES[route][size])
    # Where the dtype ends a size early, there is no room for padding.
    return tiled(op, dtype, largest, *(team if largest == size else _TIGHT))


def for_a_thread(kernels: OrthogonalKernels, dtype: str, size: int) -> Build:
    return _build(kernels.for_a_thread, dtype, f"SIZE={size}")


def for_a_block(kernels: OrthogonalKernels, dtype: str, chunks: int, *, spills: bool) -> Build:
    return _build(kernels.for_a_block, dtype, f"CHUNKS={chunks}", f"SPILLS={spills:d}")


def _orthogonal(kernels: OrthogonalKernels, spec: RouteSpec, dtype: str) -> set[Build]:
    if spec.name == FUSED_THREAD:
        return {for_a_thread(kernels, dtype, size) for size in range(1, LARGEST_FOR_A_THREAD[dtype] + 1)}
    every = product(CHUNKS if kernels.holds_columns else (0,), (False, True))
    return {for_a_block(kernels, dtype, chunks, spills=spills) for chunks, spills in every}


def needed_by(spec: RouteSpec, dtype: str, sizes: Iterable[int]) -> set[Build]:
    """All that a route on a GPU may compile for these values of n."""
    if spec.library != FUSED:
        return {for_job(source, job, dtype) for source, job in OPS[spec.op].jobs if spec.library in LIBRARIES}
    if isinstance(kernels := OPS[spec.op].fused, OrthogonalKernels):
        return _orthogonal(kernels, spec, dtype)
    taken = spec.limits_for(dtype).n
    return {for_problem(spec.name, spec.op, dtype, n) for n in sizes if n in taken}
