"""The buffers that every direct inverse works on, filled by one launch of staging.cu."""

from __future__ import annotations

import functools

import torch
from torch import Tensor

from autotune.gpu import tensors
from autotune.gpu.buffers import LETTERS
from autotune.gpu.nvrtc import Module
from autotune.ops.lu import KERNELS
from autotune.ops.lu.routes.like_stock import stocks_lu
from autotune.ops.lu.stock import INVERTING
from autotune.ops.running import builds, jobs
from autotune.ops.running.routes import Result

SOURCE = KERNELS / "staging.cu"
_THREADS = 256


def module(job: str, device: int, dtype: torch.dtype) -> Module:
    return jobs.compiled(SOURCE, job, device, dtype)


def prepare() -> None:
    """Compile now, so that a missing NVRTC shows when a route is loaded and not when it is called."""
    module("stage", torch.cuda.current_device(), torch.float32)


class _Layout:
    """What depends on the shape and the dtype alone."""

    def __init__(self, shape: torch.Size, dtype: torch.dtype) -> None:
        n, batch = self.n, self.batch = shape[-1], shape[:-2].numel()
        self.matrix_bytes = n * n * torch.empty(0, dtype=dtype, device="cpu").element_size()
        self.inverse, self.info = tensors.column_major(shape, dtype), tensors.info_for(shape)
        # One allocation, since each costs microseconds: LU and a spare, pointers, pivots, unread infos.
        self.pointers_at = ((batch + 1) * self.matrix_bytes + 7) // 8 * 8
        self.pivots_at = self.pointers_at + 24 * batch
        self.workspace = (self.pivots_at // 4 + batch * n + batch,), (1,), torch.int32


_layout = functools.lru_cache(maxsize=1024)(_Layout)


class Staged:
    """One call's result and workspace, on the current device. The integer attributes are addresses there."""

    def __init__(self, matrices: Tensor, *, with_identity: bool = False, for_matinv: bool = False) -> None:
        self.matrices, self.dtype, self.device = matrices, matrices.dtype, matrices.get_device()
        layout = _layout(matrices.shape, self.dtype)
        n, batch = self.n, self.batch = layout.n, layout.batch
        self.matrix_bytes, self._pivots_at = layout.matrix_bytes, layout.pivots_at
        self._source, strides = tensors.readable(matrices)  # kept, since a repair reads it again
        self.letter = LETTERS[self.dtype]
        self.stocks_lu = stocks_lu(INVERTING, matrices.shape, self.dtype)
        self.of_transpose = self.stocks_lu.of_transpose and matrices.is_contiguous()

        self._inverse: Tensor = tensors.empty(*layout.inverse)
        self._info: Tensor = tensors.empty(*layout.info)
        self._workspace: Tensor = tensors.empty(*layout.workspace)
        self.inverse = self._inverse.data_ptr()
        self.info = self._info.data_ptr()
        self.lu = self._workspace.data_ptr()
        self.lu_pointers = self.lu + layout.pointers_at
        self.inverse_pointers = self.lu_pointers + 8 * batch
        self.pivot_pointers = self.lu_pointers + 16 * batch
        self.pivots = self.lu + self._pivots_at
        self.solve_info = self.pivots + 4 * batch * n

        self.argument = jobs.argument(
            self._source, strides, batch, self.lu, self.info, self.inverse, self.pivots, self.lu_pointers,
            with_identity, self.stocks_lu.as_cusolver, self.of_transpose,
        )  # fmt: skip
        if for_matinv:
            self._launch("stage_for_matinv", 32 * batch)
        else:
            self._launch("stage", batch * n * n)

    def _launch(self, job: str, threads: int) -> None:
        module(job, self.device, self.dtype).launch(
            builds.STAGING_KERNEL, -(-threads // _THREADS), _THREADS, self.argument
        )

    def clamp_pivots(self) -> None:
        self._launch("clamp_pivots", self.batch * self.n)

    def solve_with_torch(self) -> None:
        """Turn the staged identity into the inverse with `lu_solve`, once the LU is in place."""
        inverse, elements = self._inverse, self._workspace[: self.batch * self.matrix_bytes // 4]
        lu = elements.view(self.dtype).view(inverse.shape).mT
        pivots = self._workspace[self._pivots_at // 4 :][: self.batch * self.n].view(inverse.shape[:-1])
        torch.linalg.lu_solve(lu, pivots, inverse, out=inverse)

    def result(self) -> Result:
        return self._inverse, self._info
