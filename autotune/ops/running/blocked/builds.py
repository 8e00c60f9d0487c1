"""The builds of the blocked kernels, and which one suits a problem. See benchmarks/blocks.py."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from autotune.gpu.build import Build
from autotune.ops.running.builds import build_of

_OPS = Path(__file__).parents[2]
_ITEM_BYTES = {"float32": 4, "float64": 8, "complex64": 8, "complex128": 16}
WARP, MAX_THREADS_OF_A_STRIP, THREADS_OF_A_TILE = 32, 256, 128  # as in strips.cuh and products.cuh
_SHARED_BYTES_FOR_LARGE_TILES = 72 << 10  # of numbers that have 8 bytes


@dataclass(frozen=True)
class Strips:
    """How a block holds a few whole columns (headers/strips.cuh)."""

    rows: int  # for each thread
    columns: int
    chunk: int  # the steps that are published together
    blocks: int = 1  # of the most threads, that a multiprocessor must have registers for

    def threads(self, rows: int) -> int:
        return -(-rows // (self.rows * WARP)) * WARP

    def build(self, source: str, dtype: str) -> Build:
        macros = (
            f"ROWS={self.rows}",
            f"COLUMNS={self.columns}",
            f"CHUNK={self.chunk}",
            f"BLOCKS={self.blocks}",
        )
        return build_of(_OPS / source, dtype, *macros)


@dataclass(frozen=True)
class Tiles:
    """How a block holds a tile (headers/products.cuh)."""

    height: int
    width: int
    blocks: int = 1

    def build(self, source: str, dtype: str) -> Build:
        macros = f"TILE={self.height}", f"COLUMNS={self.width // 16}", f"BLOCKS={self.blocks}"
        return build_of(_OPS / source, dtype, *macros)


LU, ROWS = "lu/kernels/blocked_lu.cu", "lu/kernels/blocked_rows.cu"
QR, CHOLESKY = "qr/kernels/blocked_qr.cu", "cholesky/kernels/blocked_cholesky.cu"
SUBSTITUTION = "triangular/kernels/blocked_substitution.cu"

# By the bytes of a number. A strip fills half of a multiprocessor's registers, so a longer one is narrower.
_LU_STRIPS = {
    4: (Strips(2, 32, 8), Strips(4, 32, 8), Strips(8, 16, 4)),
    8: (Strips(2, 32, 8), Strips(4, 16, 4), Strips(8, 8, 4)),
    16: (Strips(2, 16, 4), Strips(4, 8, 4), Strips(8, 4, 2)),
}
_QR_STRIPS = {4: Strips(8, 8, 8), 8: Strips(8, 8, 8), 16: Strips(8, 4, 4)}


def lu_strips(dtype: str, n: int, batch: int) -> Strips:
    return next(each for each in _LU_STRIPS[_ITEM_BYTES[dtype]] if each.threads(n) <= MAX_THREADS_OF_A_STRIP)


def qr_strips(dtype: str, rows: int, batch: int) -> Strips:
    return _QR_STRIPS[_ITEM_BYTES[dtype]]


def tiles(dtype: str, shared_bytes: int, *, is_narrow: bool = False) -> Tiles:
    """`shared_bytes` is what the card has for one block."""
    size = _ITEM_BYTES[dtype]
    height = 64 if size == 4 or (size == 8 and shared_bytes >= _SHARED_BYTES_FOR_LARGE_TILES) else 32
    return Tiles(height, 16 if is_narrow else height)


def for_rows(dtype: str) -> Build:
    return build_of(_OPS / ROWS, dtype)


def of_stages(stages: Iterable[str], dtype: str, sizes: Iterable[int]) -> set[Build]:
    """All that these stages may compile for these values of n."""
    wide, narrow = (tiles(dtype, _SHARED_BYTES_FOR_LARGE_TILES, is_narrow=each) for each in (False, True))
    by_stage = {
        "rows": {for_rows(dtype)},
        "lu": {lu_strips(dtype, n, 1).build(LU, dtype) for n in sizes},
        "qr": {qr_strips(dtype, 1, 1).build(QR, dtype)},
        "cholesky": {wide.build(CHOLESKY, dtype)},
        "substitution": {each.build(SUBSTITUTION, dtype) for each in (wide, narrow)},
    }
    return {build for stage in stages for build in by_stage[stage]}
