"""What the routes on cuSOLVER share."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from autotune.gpu import handles
from autotune.ops.running.routes import Route


def on_cusolver(call: Callable[..., Any], *, spread: bool = False) -> Route:
    """Handles move the state, so they are made now and not in the middle of a sweep."""
    handles.solver(torch.cuda.current_device())
    if spread:
        handles.lanes(torch.cuda.current_device())
    return Route(call)


def unread_info(like: Tensor) -> Tensor:
    """A solve reports only bad arguments there, and the binding raises on those."""
    return like.new_empty(1, dtype=torch.int32)
