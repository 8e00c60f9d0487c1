"""What the routes on cuSOLVER share."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from autotune.gpu import handles
from autotune.ops.checking.precise import unit_of
from autotune.ops.running.routes import Route

_DATA_TYPES = {torch.float32: 0, torch.float64: 1, torch.complex64: 4, torch.complex128: 5}


def on_cusolver(call: Callable[..., Any], *, spread: bool = False) -> Route:
    """Handles move the state, so they are made now and not in the middle of a sweep."""
    handles.solver(torch.cuda.current_device())
    if spread:
        handles.lanes(torch.cuda.current_device())
    return Route(call)


def unread_info(like: Tensor) -> Tensor:
    """A solve reports only bad arguments there, and the binding raises on those."""
    return like.new_empty(1, dtype=torch.int32)


def data_types(matrices: Tensor) -> tuple[int, int]:
    """CUDA's names for the dtype of these matrices, and for that of their real parts."""
    return _DATA_TYPES[matrices.dtype], _DATA_TYPES[matrices.dtype.to_real()]


def tamed(matrices: Tensor) -> tuple[Tensor, Tensor]:
    """A column-major copy with one batch axis, whose entries are at most 2; and the unit of each matrix.

    A matrix that is not finite becomes zeros, with a unit of NaN. The library would stall or raise on it.
    """
    flat = matrices.reshape(-1, *matrices.shape[-2:])
    unit, scaled = unit_of(flat), flat.new_empty(flat.mT.shape).mT
    return torch.div(flat, unit, out=scaled).nan_to_num_(0), unit


def untamed(values: Tensor, unit: Tensor, info: Tensor, *vectors: Tensor) -> None:
    """Puts the unit back, in place. A matrix that was not finite, or that has failed, gets NaN throughout."""
    unit = unit.masked_fill_(info.view(-1, 1, 1).bool(), torch.nan)
    values.mul_(unit[..., 0])
    for each in vectors:
        each.mul_(unit / unit)
