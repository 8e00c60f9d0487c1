"""Launching the small CUDA jobs that prepare a library's input or repair its answer (headers/staging.cuh)."""

from __future__ import annotations

import functools
from pathlib import Path

import torch
from torch import Tensor

from autotune.gpu.nvrtc import Module
from autotune.gpu.tensors import name_of
from autotune.ops.running import builds


@functools.cache
def compiled(source: Path, job: str, device: int, dtype: torch.dtype) -> Module:
    return Module(builds.for_job(source, job, name_of(dtype)))


def argument(
    matrices: Tensor,
    strides: tuple[int, ...],
    batch: int,
    factor: int,
    info: int,
    inverse: int = 0,
    pivots: int = 0,
    pointers: int = 0,
    with_identity: bool = False,
    as_cusolver: bool = False,
    of_transpose: bool = False,
) -> bytes:
    """A job's one argument. From `factor` to `pointers` these are addresses on the device."""
    return builds.STAGING.pack(
        matrices.data_ptr(), *strides, matrices.shape[-1], batch, factor, inverse, pivots, pointers, info,
        with_identity, as_cusolver, of_transpose,
    )  # fmt: skip
