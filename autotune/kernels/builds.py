"""The builds of the package's kernels. Each serves a range of n, so that few are ever compiled."""

from __future__ import annotations

import struct
from dataclasses import dataclass
from pathlib import Path

from autotune.ops import catalog

SOURCES = Path(__file__).parent
KERNEL, BLOCK_SHAPE = "autotune_fused", "autotune_block"
CALL = struct.Struct("3P4q3i4x")  # the struct Call in fused.cuh
STAGING_KERNEL, STAGING = "autotune_stage", struct.Struct("14q")  # the struct Staging in staging.cuh

_SCALARS = {
    "float32": "float",
    "float64": "double",
    "complex64": "Complex<float>",
    "complex128": "Complex<double>",
}
_OPS = {"inv": "kInv", "cholesky": "kCholesky", "cholesky_inverse": "kCholeskyInverse"}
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
_TIGHT = 16, 16


@dataclass(frozen=True)
class Build:
    source: Path
    macros: tuple[str, ...]


def _scalar_macro(dtype: str) -> str:
    return f"SCALAR={_SCALARS[dtype]}"


def for_staging(job: str, dtype: str) -> Build:
    """`job` is one of the functions in staging.cu."""
    return Build(SOURCES / "staging.cu", (_scalar_macro(dtype), f"JOB={job}"))


def tiled(op: str, dtype: str, size: int, lanes: int, groups: int) -> Build:
    macros = _scalar_macro(dtype), f"OP={_OPS[op]}", f"SIZE={size}", f"LANES={lanes}", f"GROUPS={groups}"
    return Build(SOURCES / ("fused_inverse.cu" if op == "inv" else "fused_cholesky.cu"), macros)


def for_problem(route: str, op: str, dtype: str, n: int) -> Build:
    if route not in _TILES:
        return Build(SOURCES / "fused_thread.cu", (_scalar_macro(dtype), f"OP={_OPS[op]}", f"SIZE={n}"))
    size = min(size for size in _TILES[route] if size >= n)
    largest = catalog.routes_on(catalog.CUDA, op)[route].limits_for(dtype).n.nearest(size)
    # Where the dtype ends a size early, there is no room for padding.
    return tiled(op, dtype, largest, *(_TILES[route][size] if largest == size else _TIGHT))
