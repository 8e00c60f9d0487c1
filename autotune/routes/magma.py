"""MAGMA's batched routines, called directly."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch
from torch import Tensor

from autotune.gpu import buffers, driver, handles, magma
from autotune.gpu.nvrtc import current_stream
from autotune.ops.catalog import MAGMA
from autotune.routes import Factored, Result, Route, Setup, nonfinite, staging
from autotune.routes.staging import Staged

_MAX_COLUMNS = 1024  # the batched LU solve starts a thread for each, all in one block
_MAX_MATRICES = 65535  # in one solve, as in PyTorch: some kernels have the batch on a grid's third axis
_ONE_KERNEL_UP_TO = 32  # this LU kernel always names a pivot inside the matrix


def _before_lu(device: int) -> None:
    """MAGMA clears `info` on the default stream, where it would overtake work on the caller's."""
    if current_stream(device):
        driver.wait()


def _solve_staged(library: magma.Magma, s: Staged, queue: int) -> None:
    for first in range(0, s.n, _MAX_COLUMNS):
        pointers = s.inverse_pointers
        if first:
            start = s.inverse + first * s.matrix_bytes // s.n
            shifted = torch.arange(s.batch, device=s.device) * s.matrix_bytes + start
            pointers = shifted.data_ptr()
        columns = min(_MAX_COLUMNS, s.n - first)
        library.getrs(s.letter, s.n, columns, s.lu_pointers, s.pivot_pointers, pointers, s.batch, queue)


def _inverse(setup: Setup, *, kept: bool, solve_with_torch: bool = False) -> Route:
    library = magma.load(setup.magma_path)
    library.require("getrf", *(() if solve_with_torch else ("getrs",)))
    staging.prepare()

    def call(matrices: Tensor) -> Result:
        s = Staged(matrices, with_identity=True)
        _before_lu(s.device)
        with handles.magma_queue(library, s.device, kept=kept) as queue:
            library.getrf(s.letter, s.n, s.lu_pointers, s.pivot_pointers, s.info, s.batch, queue)
            if s.n > _ONE_KERNEL_UP_TO:
                s.clamp_pivots()
            if solve_with_torch:
                s.solve_with_torch()
            else:
                _solve_staged(library, s, queue)
        return nonfinite.inverse(s, MAGMA)

    return Route(call)


def new_queue(setup: Setup) -> Route:
    return _inverse(setup, kept=False)


def kept_queue(setup: Setup) -> Route:
    return _inverse(setup, kept=True)


def lu_torch_solve(setup: Setup) -> Route:
    return _inverse(setup, kept=True, solve_with_torch=True)


@dataclass(frozen=True)
class _Caller:
    """PyTorch makes a queue for each call, has the pointer arrays on the host, and waits. `kept` does not."""

    library: magma.Magma
    kept: bool

    @contextmanager
    def _ready(self, *tensors: Tensor) -> Iterator[tuple[int, list[Tensor]]]:
        batch = buffers.count(tensors[0])
        arrays = [buffers.pointers(tensor, batch, on_host=not self.kept) for tensor in tensors]
        with handles.magma_queue(self.library, tensors[0].get_device(), kept=self.kept) as queue:
            yield queue, arrays
            if not self.kept:
                driver.wait()

    def lu_factor(self, matrices: Tensor) -> Factored:
        lu, pivots, info = buffers.for_lu(matrices)
        if self.kept:
            _before_lu(lu.get_device())
        else:
            driver.wait()
        pivots.fill_(1)  # MAGMA may leave some unset, and then reads them
        with self._ready(lu, pivots) as (queue, (each_lu, each_pivots)):
            self.library.getrf(
                buffers.LETTERS[lu.dtype], lu.shape[-1], each_lu.data_ptr(), each_pivots.data_ptr(),
                info.data_ptr(), info.numel(), queue,
            )  # fmt: skip
        return lu, pivots, info

    def lu_solve(self, lu: Tensor, pivots: Tensor, rhs: Tensor) -> Tensor:
        lu, pivots, solution = buffers.for_lu_solve(lu, pivots, rhs)
        letter, (n, nrhs) = buffers.LETTERS[lu.dtype], solution.shape[-2:]
        with self._ready(lu, pivots, solution) as (queue, arrays):
            for first in range(0, nrhs, _MAX_COLUMNS):
                if first:
                    arrays[-1] += _MAX_COLUMNS * n * lu.element_size()  # the last solve has been waited for
                for count, (own_lu, own_pivots, own_solution) in _parts(arrays):
                    columns = min(_MAX_COLUMNS, nrhs - first)
                    self.library.getrs(letter, n, columns, own_lu, own_pivots, own_solution, count, queue)
        return solution

    def potrs(self, factor: Tensor, solution: Tensor, upper: bool) -> None:
        letter, (n, nrhs) = buffers.LETTERS[factor.dtype], solution.shape[-2:]
        with self._ready(factor, solution) as (queue, arrays):
            for count, (own_factor, own_solution) in _parts(arrays):
                self.library.potrs(letter, upper, n, nrhs, own_factor, own_solution, count, queue)

    def route(self, op: str) -> Route:
        self.library.require({"lu_factor": "getrf", "lu_solve": "getrs"}.get(op, "potrs"))
        if op.startswith("lu_"):
            return Route(getattr(self, op))
        return Route(buffers.cholesky_call(op, self.potrs, buffers.borrowed if self.kept else buffers.copied))


def _parts(arrays: list[Tensor]) -> Iterator[tuple[int, list[int]]]:
    batch = arrays[0].numel()
    for first in range(0, batch, _MAX_MATRICES):
        yield min(_MAX_MATRICES, batch - first), [array.data_ptr() + 8 * first for array in arrays]


def as_in_pytorch(setup: Setup) -> Route:
    return _Caller(magma.load(setup.magma_path), kept=False).route(setup.op)


def on_kept_queue(setup: Setup) -> Route:
    return _Caller(magma.load(setup.magma_path), kept=True).route(setup.op)
