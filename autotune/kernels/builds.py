"""The builds of the one-launch kernels. Each serves a range of n, so that few are ever compiled."""

from __future__ import annotations

import struct
from dataclasses import dataclass
from pathlib import Path

SOURCES = Path(__file__).parent
KERNEL, BLOCK_SHAPE = "autotune_fused", "autotune_block"
CALL = struct.Struct("3P4q2i")  # the struct Call in fused.cuh

_SCALARS = {
    "float32": "float",
    "float64": "double",
    "complex64": "Complex<float>",
    "complex128": "Complex<double>",
}
_OPS = {"inv": "kInv", "cholesky": "kCholesky", "cholesky_inverse": "kCholeskyInverse"}
# By the largest n: the lanes of a group, and the groups of a team (tiles.cuh).
_TILES = {
    "warp": {8: (8, 1), 16: (16, 1), 24: (32, 1), 32: (32, 1)},
    "block": {
        32: (16, 4),
        48: (16, 4),
        64: (16, 8),
        80: (16, 8),
        112: (16, 16),
        144: (16, 16),
        176: (16, 16),
        208: (16, 16),
        240: (16, 16),
    },
}


@dataclass(frozen=True)
class Build:
    source: Path
    macros: tuple[str, ...]


def scalar_macro(dtype: str) -> str:
    return f"SCALAR={_SCALARS[dtype]}"


def tiled(op: str, dtype: str, size: int, lanes: int, groups: int, spare: int = 40) -> Build:
    macros = (
        scalar_macro(dtype),
        f"OP={_OPS[op]}",
        f"SIZE={size}",
        f"LANES={lanes}",
        f"GROUPS={groups}",
        f"SPARE={spare}",
    )
    return Build(SOURCES / ("fused_inverse.cu" if op == "inv" else "fused_cholesky.cu"), macros)


def for_problem(team: str, op: str, dtype: str, n: int) -> Build:
    """`team` is what works on one matrix: a thread, a warp or a part of one, or a block."""
    if team == "thread":
        return Build(SOURCES / "fused_thread.cu", (scalar_macro(dtype), f"OP={_OPS[op]}", f"SIZE={n}"))
    size = min(size for size in _TILES[team] if size >= n)
    return tiled(op, dtype, size, *_TILES[team][size])
