"""cuSOLVER's LU, one matrix at a time: on the current stream, or spread over several."""

from __future__ import annotations

import functools

import torch
from nvmath.bindings import cusolverDn
from torch import Tensor

from autotune.cuda.nvrtc import current_stream
from autotune.routes import Result, Route, Setup, staging
from autotune.routes.staging import Staged

_STREAMS = 8
_NO_TRANSPOSE = 0
_WORKSPACE_SIZE = {"s": cusolverDn.sgetrf_buffer_size, "d": cusolverDn.dgetrf_buffer_size}
_GETRF = {"s": cusolverDn.sgetrf, "d": cusolverDn.dgetrf}
_GETRS = {"s": cusolverDn.sgetrs, "d": cusolverDn.dgetrs}


@functools.cache
def _lanes(device: int) -> tuple[list[torch.cuda.Stream], list[int]]:
    """Side streams, and a handle bound to each."""
    streams = [torch.cuda.Stream(device) for _ in range(_STREAMS)]
    handles = [cusolverDn.create() for _ in streams]
    for stream, handle in zip(streams, handles, strict=True):
        cusolverDn.set_stream(handle, stream.cuda_stream)
    return streams, handles


def _stage(matrices: Tensor) -> Staged:
    # For one matrix stock calls cuSOLVER too, so its way with NaN is the one to keep.
    return Staged(matrices, with_identity=True, note_nan=matrices.numel() > matrices.shape[-1] ** 2)


def _workspaces(matrices: Tensor, s: Staged, handles: list[int]) -> Tensor:
    size = _WORKSPACE_SIZE[s.letter](handles[0], s.n, s.n, s.lu, s.n)
    return matrices.new_empty(len(handles), -(-size // 64) * 64)  # rounded up to keep each row aligned


def _each_matrix(s: Staged, handles: list[int], workspaces: Tensor, *, solve: bool) -> None:
    first_workspace, workspace_bytes = workspaces.data_ptr(), workspaces.stride(0) * workspaces.element_size()
    for index in range(s.batch):
        lane = index % len(handles)
        lu, pivots = s.lu + index * s.matrix_bytes, s.pivots + 4 * index * s.n
        workspace = first_workspace + lane * workspace_bytes
        _GETRF[s.letter](handles[lane], s.n, s.n, lu, s.n, workspace, pivots, s.info + 4 * index)
        if solve:
            inverse, info = s.inverse + index * s.matrix_bytes, s.solve_info + 4 * index
            _GETRS[s.letter](handles[lane], _NO_TRANSPOSE, s.n, s.n, lu, s.n, pivots, inverse, s.n, info)


def _over_streams(matrices: Tensor, *, solve: bool) -> Staged:
    s = _stage(matrices)
    streams, handles = _lanes(s.device)
    streams, handles = streams[: s.batch], handles[: s.batch]
    workspaces = _workspaces(matrices, s, handles)
    caller = torch.cuda.current_stream(s.device)
    staged = caller.record_event()
    for stream in streams:
        stream.wait_event(staged)
    try:
        _each_matrix(s, handles, workspaces, solve=solve)
    finally:
        # Every buffer belongs to the caller's stream, which may reuse it once it has waited here.
        for stream in streams:
            caller.wait_stream(stream)
    return s


def loop(setup: Setup) -> Route:
    staging.prepare()
    handles = [cusolverDn.create()]

    def call(matrices: Tensor) -> Result:
        s = _stage(matrices)
        cusolverDn.set_stream(handles[0], current_stream(s.device))
        _each_matrix(s, handles, _workspaces(matrices, s, handles), solve=True)
        return s.result()

    return Route(call)


def streams(setup: Setup) -> Route:
    staging.prepare()
    _lanes(torch.cuda.current_device())
    return Route(lambda matrices: _over_streams(matrices, solve=True).result())


def streams_lu_torch_solve(setup: Setup) -> Route:
    def call(matrices: Tensor) -> Result:
        s = _over_streams(matrices, solve=False)
        s.solve_with_torch()
        return s.result()

    staging.prepare()
    _lanes(torch.cuda.current_device())
    return Route(call)
