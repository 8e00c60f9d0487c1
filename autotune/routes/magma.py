"""MAGMA's batched LU, called directly."""

from __future__ import annotations

import functools

import torch
from nvmath.bindings import cublas, cusparse
from torch import Tensor

from autotune.cuda import magma
from autotune.cuda.nvrtc import current_stream
from autotune.routes import Result, Route, Setup, staging
from autotune.routes.staging import Staged

_MOST_COLUMNS = 1024  # the batched solve starts a thread for each, all in one block
_ONE_KERNEL_UP_TO = 32  # this LU kernel always names a pivot inside the matrix


@functools.cache
def _sparse_handle(device: int) -> int:
    """LU never uses it, but a queue that is given none creates its own."""
    return int(cusparse.create())


def _queue_arguments(device: int) -> tuple[int, int, int, int]:
    handle = torch.cuda.current_blas_handle()
    # No TF32. Torch sets the mode anew whenever it hands the handle out, so there is nothing to restore.
    cublas.set_math_mode(handle, cublas.Math.DEFAULT_MATH)
    return device, current_stream(device), handle, _sparse_handle(device)


@functools.cache
def _kept_queue(library: magma.Magma, arguments: tuple[int, int, int, int]) -> int:
    return library.create_queue(*arguments)


def _factor(library: magma.Magma, s: Staged, queue: int) -> None:
    library.getrf(s.letter, s.n, s.lu_pointers, s.pivot_pointers, s.info, s.batch, queue)
    if s.n > _ONE_KERNEL_UP_TO:
        s.clamp_pivots()


def _solve(library: magma.Magma, s: Staged, queue: int) -> None:
    for first in range(0, s.n, _MOST_COLUMNS):
        pointers = s.inverse_pointers
        if first:
            start = s.inverse + first * s.matrix_bytes // s.n
            shifted = torch.arange(s.batch, device=s.device) * s.matrix_bytes + start
            pointers = shifted.data_ptr()
        columns = min(_MOST_COLUMNS, s.n - first)
        library.getrs(s.letter, s.n, columns, s.lu_pointers, s.pivot_pointers, pointers, s.batch, queue)


def _library(setup: Setup) -> magma.Magma:
    library = magma.load(setup.magma_path)
    staging.prepare()
    return library


def new_queue(setup: Setup) -> Route:
    library = _library(setup)

    def call(matrices: Tensor) -> Result:
        s = Staged(matrices, with_identity=True)
        queue = library.create_queue(*_queue_arguments(s.device))
        try:
            _factor(library, s, queue)
            _solve(library, s, queue)
        finally:
            library.destroy_queue(queue)
        return s.result()

    return Route(call)


def kept_queue(setup: Setup) -> Route:
    library = _library(setup)

    def call(matrices: Tensor) -> Result:
        s = Staged(matrices, with_identity=True)
        queue = _kept_queue(library, _queue_arguments(s.device))
        _factor(library, s, queue)
        _solve(library, s, queue)
        return s.result()

    return Route(call)


def lu_torch_solve(setup: Setup) -> Route:
    library = _library(setup)

    def call(matrices: Tensor) -> Result:
        s = Staged(matrices, with_identity=True)
        _factor(library, s, _kept_queue(library, _queue_arguments(s.device)))
        s.solve_with_torch()
        return s.result()

    return Route(call)
