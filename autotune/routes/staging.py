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
_SCALARS = {"s": "float", "d": "double", "c": "Complex<float>", "z": "Complex<double>"}
_ARGUMENT = struct.Struct("13q")
_THREADS = 256


@functools.cache
def _module(device: int, letter: str) -> Module:
    return Module(SOURCE, [f"SCALAR={_SCALARS[letter]}"])


def prepare() -> None:
    """Compile now, so that a missing NVRTC shows when a route is loaded and not when it is called."""
    _module(torch.cuda.current_device(), "s")


class Staged:
    """One call's result and workspace. The integer attributes are device addresses."""

    def __init__(
        self,
        matrices: Tensor,
        *,
        with_identity: bool = False,
        for_matinv: bool = False,
        note_nan: bool = False,
    ) -> None:
        self._shape = matrices.shape
        n = self.n = self._shape[-1]
        flat = matrices if len(self._shape) == 3 else matrices.reshape(-1, n, n)
        batch = self.batch = flat.shape[0]
        flat = flat.resolve_conj() if flat.is_conj() else flat
        self.dtype = flat.dtype
        self.letter = LETTERS[self.dtype]
        self.device = flat.get_device()
        self.matrix_bytes = n * n * flat.element_size()

        self._inverse = flat.new_empty_strided((batch, n, n), (n * n, 1, n))
        self._info = flat.new_empty(batch, dtype=torch.int32)
        # One allocation, since each costs microseconds: LU and a spare, pointers, pivots, unread infos.
        pointers_at = ((batch + 1) * self.matrix_bytes + 7) // 8 * 8
        self._pivots_at = pointers_at + 24 * batch
        self._workspace = flat.new_empty(self._pivots_at // 4 + batch * n + batch, dtype=torch.int32)

        self.inverse = self._inverse.data_ptr()
        self.info = self._info.data_ptr()
        self.lu = self._workspace.data_ptr()
        self.lu_pointers = self.lu + pointers_at
        self.inverse_pointers = self.lu_pointers + 8 * batch
        self.pivot_pointers = self.lu_pointers + 16 * batch
        self.pivots = self.lu + self._pivots_at
        self.solve_info = self.pivots + 4 * batch * n

        self._flags = flat.new_zeros(batch, dtype=torch.int32) if note_nan else None
        self._argument = _ARGUMENT.pack(
            flat.data_ptr(), *flat.stride(), n, batch, self.lu, self.inverse, self.pivots, self.lu_pointers,
            self.info, 0 if self._flags is None else self._flags.data_ptr(), with_identity,
        )  # fmt: skip
        if for_matinv:
            self._launch("stage_for_matinv", 32 * batch)
        else:
            self._launch("stage", batch * n * n)

    def _launch(self, kernel: str, threads: int) -> None:
        blocks = -(-threads // _THREADS)
        _module(self.device, self.letter).launch(f"autotune_{kernel}", blocks, _THREADS, self._argument)

    def clamp_pivots(self) -> None:
        self._launch("clamp_pivots", self.batch * self.n)

    def solve_with_torch(self) -> None:
        """Turn the staged identity into the inverse with `lu_solve`, once the LU is in place."""
        batch, n = self.batch, self.n
        lu = self._workspace[: batch * self.matrix_bytes // 4].view(self._inverse.dtype).view(batch, n, n).mT
        pivots = self._workspace.as_strided((batch, n), (n, 1), self._pivots_at // 4)
        torch.linalg.lu_solve(lu, pivots, self._inverse, out=self._inverse)

    def result(self) -> Result:
        if self._flags is not None:
            self._launch("restore_nan", self.batch * self.n * self.n)
        if len(self._shape) == 3:
            return self._inverse, self._info
        return self._inverse.view(self._shape), self._info.view(self._shape[:-2])
