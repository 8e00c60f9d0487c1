"""The buffers that every direct inverse works on, filled by one launch of staging.cu."""

from __future__ import annotations

import functools
import struct
from pathlib import Path

import torch
from torch import Tensor

from autotune.cuda.nvrtc import Module
from autotune.routes import Result
from autotune.routes.buffers import LETTERS

SOURCE = Path(__file__).with_suffix(".cu")
SCALARS = {"s": "float", "d": "double", "c": "Complex<float>", "z": "Complex<double>"}
ARGUMENT = struct.Struct("12q")  # the struct Staging
_THREADS = 256


@functools.cache
def module(device: int, letter: str) -> Module:
    return Module(SOURCE, [f"SCALAR={SCALARS[letter]}"])


def prepare() -> None:
    """Compile now, so that a missing NVRTC shows when a route is loaded and not when it is called."""
    module(torch.cuda.current_device(), "s")


def readable(matrices: Tensor) -> tuple[Tensor, tuple[int, ...]]:
    """A tensor whose memory holds these values, with its strides between matrices, rows and columns."""
    strides = matrices.stride()
    if len(strides) > 3 or matrices.is_conj() or matrices.is_neg():
        matrices = matrices.resolve_conj().resolve_neg().reshape(-1, *matrices.shape[-2:])
        strides = matrices.stride()
    return matrices, strides if len(strides) == 3 else (0, *strides)


@functools.lru_cache(maxsize=1024)
def _layout(shape: torch.Size) -> tuple[int, int, tuple[int, ...], tuple[int, ...]]:
    """n, the batch, its axes, and stock's column-major strides."""
    n, axes = shape[-1], shape[:-2]
    strides = (*(shape[axis + 1 :].numel() for axis in range(len(axes))), 1, n)
    return n, axes.numel(), tuple(axes), strides


class Staged:
    """One call's result and workspace. The integer attributes are device addresses."""

    def __init__(self, matrices: Tensor, *, with_identity: bool = False, for_matinv: bool = False) -> None:
        self.matrices, shape = matrices, matrices.shape
        n, batch, axes, column_major = _layout(shape)
        self.n, self.batch = n, batch
        self._source, strides = readable(matrices)  # kept, since mending reads it again
        self.dtype = matrices.dtype
        self.letter = LETTERS[self.dtype]
        self.device = matrices.get_device()
        self.matrix_bytes = n * n * matrices.element_size()
        self.module = module(self.device, self.letter)

        self._inverse = matrices.new_empty_strided(shape, column_major)
        self._info = matrices.new_empty(axes, dtype=torch.int32)
        # One allocation, since each costs microseconds: LU and a spare, pointers, pivots, unread infos.
        pointers_at = ((batch + 1) * self.matrix_bytes + 7) // 8 * 8
        self._pivots_at = pointers_at + 24 * batch
        self._workspace = self._info.new_empty(self._pivots_at // 4 + batch * n + batch)

        self.inverse = self._inverse.data_ptr()
        self.info = self._info.data_ptr()
        self.lu = self._workspace.data_ptr()
        self.lu_pointers = self.lu + pointers_at
        self.inverse_pointers = self.lu_pointers + 8 * batch
        self.pivot_pointers = self.lu_pointers + 16 * batch
        self.pivots = self.lu + self._pivots_at
        self.solve_info = self.pivots + 4 * batch * n

        self.argument = ARGUMENT.pack(
            self._source.data_ptr(), *strides, n, batch, self.lu, self.inverse, self.pivots, self.lu_pointers,
            self.info, with_identity,
        )  # fmt: skip
        if for_matinv:
            self._launch("autotune_stage_for_matinv", 32 * batch)
        else:
            self._launch("autotune_stage", batch * n * n)

    def _launch(self, kernel: str, threads: int) -> None:
        self.module.launch(kernel, -(-threads // _THREADS), _THREADS, self.argument)

    def clamp_pivots(self) -> None:
        self._launch("autotune_clamp_pivots", self.batch * self.n)

    def solve_with_torch(self) -> None:
        """Turn the staged identity into the inverse with `lu_solve`, once the LU is in place."""
        inverse, elements = self._inverse, self._workspace[: self.batch * self.matrix_bytes // 4]
        lu = elements.view(self.dtype).view(inverse.shape).mT
        pivots = self._workspace[self._pivots_at // 4 :][: self.batch * self.n].view(inverse.shape[:-1])
        torch.linalg.lu_solve(lu, pivots, inverse, out=inverse)

    def result(self) -> Result:
        return self._inverse, self._info
