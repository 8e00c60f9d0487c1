"""The handles, streams and queues that the direct routes run on."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
from nvmath.bindings import cublas, cusolverDn, cusparse
from torch import Tensor

from autotune.cuda.magma import Magma
from autotune.cuda.nvrtc import current_stream

_STREAMS = 8


def exact_blas() -> int:
    """Torch's cuBLAS handle without TF32. Torch sets the mode anew each time: nothing to restore."""
    handle: int = torch.cuda.current_blas_handle()
    cublas.set_math_mode(handle, cublas.Math.DEFAULT_MATH)
    return handle


@functools.cache
def _solver(device: int) -> int:
    return int(cusolverDn.create())


def solver(device: int) -> int:
    """A cuSOLVER handle on the current stream."""
    handle = _solver(device)
    cusolverDn.set_stream(handle, current_stream(device))
    return handle


@functools.cache
def lanes(device: int) -> tuple[list[torch.cuda.Stream], list[int]]:
    """Side streams, and a cuSOLVER handle bound to each."""
    streams = [torch.cuda.Stream(device) for _ in range(_STREAMS)]
    handles = [cusolverDn.create() for _ in streams]
    for stream, handle in zip(streams, handles, strict=True):
        cusolverDn.set_stream(handle, stream.cuda_stream)
    return streams, handles


def one_by_one(
    like: Tensor, count: int, workspace_size: int, step: Callable[[int, int, int], None], *, spread: bool
) -> None:
    """Call `step(handle, index, workspace)` for each matrix: on the current stream, or spread over 8."""
    device = like.get_device()
    streams, handles = lanes(device) if spread else ([], [solver(device)])
    streams, handles = streams[:count], handles[:count]
    size = -(-workspace_size // 64) * 64  # rounded up to keep each lane's part aligned
    workspaces = like.new_empty(len(handles) * size)
    first_workspace, workspace_bytes = workspaces.data_ptr(), size * like.element_size()
    if streams:
        caller = torch.cuda.current_stream(device)
        ready = caller.record_event()
    for stream in streams:
        stream.wait_event(ready)
    try:
        for index in range(count):
            lane = index % len(handles)
            step(handles[lane], index, first_workspace + lane * workspace_bytes)
    finally:
        # Every buffer belongs to the caller's stream, which may reuse it once it has waited here.
        for stream in streams:
            caller.wait_stream(stream)


@functools.cache
def _sparse(device: int) -> int:
    """Nothing here uses it, but a queue that is given none creates its own."""
    return int(cusparse.create())


def _queue_arguments(device: int) -> tuple[int, int, int, int]:
    return device, current_stream(device), exact_blas(), _sparse(device)


@functools.cache
def _kept_queue(library: Magma, arguments: tuple[int, int, int, int]) -> int:
    return library.create_queue(*arguments)


@contextmanager
def magma_queue(library: Magma, device: int, *, kept: bool) -> Iterator[int]:
    """On the current stream. A new queue allocates anew, which is what feels the state."""
    if kept:
        yield _kept_queue(library, _queue_arguments(device))
        return
    queue = library.create_queue(*_queue_arguments(device))
    try:
        yield queue
    finally:
        library.destroy_queue(queue)
