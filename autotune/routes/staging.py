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


def _empty_by_dispatcher(shape: tuple[int, ...], strides: tuple[int, ...], dtype: torch.dtype) -> Tensor:
    return torch.empty_strided(shape, strides, dtype=dtype, device="cuda")


# On the current device. Inductor's own way takes half the time, and a small inverse allocates three times.
_empty = getattr(getattr(torch._C._dynamo, "guards", None), "_empty_strided_cuda", _empty_by_dispatcher)


class _Layout:
    """What depends on the shape and the dtype alone."""

    def __init__(self, shape: torch.Size, dtype: torch.dtype) -> None:
        def strides(sizes: torch.Size) -> tuple[int, ...]:
            return tuple(sizes[axis + 1 :].numel() for axis in range(len(sizes)))

        n, batch = self.n, self.batch = shape[-1], shape[:-2].numel()
        self.matrix_bytes = n * n * torch.empty(0, dtype=dtype, device="cpu").element_size()
        self.inverse = tuple(shape), (*strides(shape)[:-2], 1, n), dtype
        self.info = tuple(shape[:-2]), strides(shape[:-2]), torch.int32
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
        self._source, strides = readable(matrices)  # kept, since mending reads it again
        self.letter = LETTERS[self.dtype]
        self.module = module(self.device, self.letter)

        self._inverse: Tensor = _empty(*layout.inverse)
        self._info: Tensor = _empty(*layout.info)
        self._workspace: Tensor = _empty(*layout.workspace)
        self.inverse = self._inverse.data_ptr()
        self.info = self._info.data_ptr()
        self.lu = self._workspace.data_ptr()
        self.lu_pointers = self.lu + layout.pointers_at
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
