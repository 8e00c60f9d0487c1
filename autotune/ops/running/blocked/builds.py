"""The builds of the blocked kernels, and which one suits a problem. See benchmarks/blocks.py."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from autotune.gpu.build import Build
from autotune.ops.running.builds import build_of
from autotune.ops.running.launches import WARP, divided_up

_OPS = Path(__file__).parents[2]
_ITEM_BYTES = {"float32": 4, "float64": 8, "complex64": 8, "complex128": 16}
MAX_THREADS_OF_A_STRIP, THREADS_OF_A_TILE = 256, 128  # as in strips.cuh and tile_loads.cuh


@dataclass(frozen=True)
class Strips:
    """How a block holds a few whole columns (headers/strips.cuh)."""

    rows: int  # for each thread
    columns: int
    chunk: int  # the steps that are published together
    blocks: int = 1  # of the most threads, that a multiprocessor must have registers for

    def threads(self, rows: int) -> int:
        return divided_up(rows, self.rows * WARP) * WARP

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

    def build(self, source: str, dtype: str) -> Build:
        macros = f"TILE={self.height}", f"COLUMNS={self.width // 16}"
        return build_of(_OPS / source, dtype, *macros)


LU, ROWS = "lu/kernels/blocked_lu.cu", "lu/kernels/blocked_rows.cu"
QR, CHOLESKY = "qr/kernels/blocked_qr.cu", "cholesky/kernels/blocked_cholesky.cu"
SUBSTITUTION, VECTOR = "triangular/kernels/blocked_substitution.cu", "triangular/kernels/blocked_vector.cu"

# By the bytes of a number. A thread's registers bound a strip, so a longer one is narrower.
_LU_STRIPS = {
    4: (Strips(2, 32, 8, 2), Strips(4, 16, 8), Strips(8, 16, 8)),
    8: (Strips(2, 16, 8, 2), Strips(4, 16, 8), Strips(8, 8, 4)),
    16: (Strips(2, 8, 4, 2), Strips(4, 8, 4), Strips(8, 4, 2)),
}
_QR_STRIPS = {
    4: (Strips(4, 8, 4), Strips(8, 8, 4, 2)),
    8: (Strips(4, 8, 4), Strips(8, 8, 4)),
    16: (Strips(4, 4, 2), Strips(8, 4, 2)),
}
_QR_ELEMENTS_TO_FILL = 45_000  # a multiprocessor
# Small tiles are done sooner, and large ones load less. Each is taken until it would give each multiprocessor
# so many blocks.
_SUBSTITUTION_TILES = {
    4: {Tiles(64, 16): 10, Tiles(64, 32): 32, Tiles(64, 64): math.inf},
    8: {Tiles(64, 16): 1, Tiles(64, 32): math.inf},
    16: {Tiles(32, 16): 16, Tiles(32, 32): math.inf},
}
_VECTOR_TILES = {4: Tiles(64, 1), 8: Tiles(64, 1)}  # wider numbers would not fit an older card
_CHOLESKY_TILES = {
    4: {Tiles(32, 32): 200, Tiles(64, 64): math.inf},
    8: {Tiles(32, 32): math.inf},
    16: {Tiles(32, 32): math.inf},
}


def _first_long_enough(strips: Iterable[Strips], rows: int) -> Strips:
    return next(each for each in strips if each.threads(rows) <= MAX_THREADS_OF_A_STRIP)


def lu_strips(dtype: str, n: int) -> Strips:
    return _first_long_enough(_LU_STRIPS[_ITEM_BYTES[dtype]], n)


def qr_strips(dtype: str, rows: int, batch: int, multiprocessors: int) -> Strips:
    """Many threads make each step short. Once the card is full, few spend less of it on their sums."""
    is_full = batch * rows**2 > _QR_ELEMENTS_TO_FILL * multiprocessors
    return _first_long_enough(_QR_STRIPS[_ITEM_BYTES[dtype]][is_full:], rows)


def _tiles(limits: Mapping[Tiles, float], n: int, batch: int, vectors: int, multiprocessors: int) -> Tiles:
    *smaller, largest = limits
    for each in smaller:
        blocks = batch * divided_up(n, each.height) * divided_up(vectors, each.width)
        if vectors <= each.width or blocks <= limits[each] * multiprocessors:
            return each
    return largest


def substitution_tiles(dtype: str, n: int, batch: int, vectors: int, multiprocessors: int) -> Tiles:
    return _tiles(_SUBSTITUTION_TILES[_ITEM_BYTES[dtype]], n, batch, vectors, multiprocessors)


def vector_tiles(dtype: str) -> Tiles | None:
    return _VECTOR_TILES.get(_ITEM_BYTES[dtype])


def cholesky_tiles(dtype: str, n: int, batch: int, multiprocessors: int) -> Tiles:
    return _tiles(_CHOLESKY_TILES[_ITEM_BYTES[dtype]], n, batch, n, multiprocessors)


def for_rows(dtype: str) -> Build:
    return build_of(_OPS / ROWS, dtype)


def of_stages(stages: Iterable[str], dtype: str, sizes: Iterable[int]) -> set[Build]:
    """All that these stages may compile for these values of n."""
    size = _ITEM_BYTES[dtype]
    by_stage = {
        "rows": {for_rows(dtype)},
        "lu": {lu_strips(dtype, n).build(LU, dtype) for n in sizes},
        "qr": {each.build(QR, dtype) for each in _QR_STRIPS[size]},
        "cholesky": {each.build(CHOLESKY, dtype) for each in _CHOLESKY_TILES[size]},
        "substitution": {each.build(SUBSTITUTION, dtype) for each in _SUBSTITUTION_TILES[size]},
    }
    if for_a_vector := vector_tiles(dtype):
        by_stage["substitution"].add(for_a_vector.build(VECTOR, dtype))
    return {build for stage in stages for build in by_stage[stage]}
