"""The builds of the package's kernels. Each serves a range of n, so that few are ever compiled."""

from __future__ import annotations

import struct
from dataclasses import dataclass
from pathlib import Path

from autotune.core.classes import rounded_up
from autotune.core.names import CUDA
from autotune.gpu.build import Build
from autotune.ops.common_routes import FUSED_THREAD
from autotune.ops.declaration import SUBSTITUTION, FusedKernels, OrthogonalKernels, SolveKernels
from autotune.ops.registry import OPS, routes_of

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
# By size. An LU's groups fall idle as their columns are done, so it gains from more of them.
_LU_TEAMS = {48: (32, 4), 96: (32, 6)}


def build_of(source: Path, dtype: str, *macros: str) -> Build:
    return Build(source, (f"SCALAR={_SCALARS[dtype]}", *macros), HEADERS)


def for_job(source: Path, job: str, dtype: str) -> Build:
    """`job` is one of the functions in that source."""
    return build_of(source, dtype, f"JOB={job}")


def _kernels_of(op: str) -> FusedKernels:
    kernels = OPS[op].fused
    if not isinstance(kernels, FusedKernels):
        raise ValueError(f"{op} declares no tiled kernels")
    return kernels


def tiled(op: str, dtype: str, size: int, lanes: int, groups: int) -> Build:
    kernels = _kernels_of(op)
    macros = f"OP={kernels.macro}", f"SIZE={size}", f"LANES={lanes}", f"GROUPS={groups}"
    return build_of(kernels.for_a_team, dtype, *macros)


def for_problem(route: str, op: str, dtype: str, n: int) -> Build:
    if route not in _TILES:
        kernels = _kernels_of(op)
        return build_of(kernels.for_a_thread, dtype, f"OP={kernels.macro}", f"SIZE={n}")
    size = min(size for size in _TILES[route] if size >= n)
    largest = routes_of(op, CUDA)[route].limits_for(dtype).n.nearest(size)
    team = _WIDER_TEAMS.get((dtype, size), _TILES[route][size])
    # Where the dtype ends a size early, there is no room for padding.
    return tiled(op, dtype, largest, *(team if largest == size else _TIGHT))


def for_a_thread(kernels: OrthogonalKernels, dtype: str, size: int) -> Build:
    return build_of(kernels.for_a_thread, dtype, f"SIZE={size}")


def for_a_block(kernels: OrthogonalKernels, dtype: str, chunks: int, *, spills: bool) -> Build:
    return build_of(kernels.for_a_block, dtype, f"CHUNKS={chunks}", f"SPILLS={spills:d}")


@dataclass(frozen=True)
class Panels:
    """How a team substitutes (substitution.cuh)."""

    size: int  # the largest n
    spread: int  # the lanes that share a panel
    vectors: int  # in a panel

    @classmethod
    def of(cls, dtype: str, n: int, *, is_wide: bool) -> Panels:
        """Many lanes make each step short. A wide panel uses each load of the matrix several times."""
        size = min(size for sizes in _TILES.values() for size in sizes if size >= n)
        if not is_wide:
            return cls(size, min(32, rounded_up(size)), 1)
        return cls(size, 4 if size <= 16 else 16 if dtype == "complex128" and size > 64 else 8, 4)

    @property
    def column_pitch(self) -> int:
        return -(-self.size // self.spread) * self.spread + 1


def for_a_solve(kernels: SolveKernels, route: str, dtype: str, n: int, panels: Panels | None) -> Build:
    """Without panels, it only factors."""
    if route == FUSED_THREAD:
        return build_of(kernels.for_a_thread, dtype, f"OP={kernels.macro}", f"SIZE={n}")
    macros = [f"SPREAD={panels.spread}", f"PANEL={panels.vectors}"] if panels else []
    if panels and kernels.macro == SUBSTITUTION:
        return build_of(kernels.for_a_team, dtype, f"OP={kernels.macro}", f"SIZE={panels.size}", *macros)
    size = min(size for size in _TILES[route] if size >= n)
    lanes, groups = _WIDER_TEAMS.get((dtype, size)) or _LU_TEAMS.get(size, _TILES[route][size])
    macros += [f"OP={kernels.macro}", f"SIZE={size}", f"LANES={lanes}", f"GROUPS={groups}"]
    return build_of(kernels.for_a_team, dtype, *macros)
