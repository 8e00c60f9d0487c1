"""The inverse in one launch of the package's own kernels."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from autotune.ops.lu.routes import nonfinite
from autotune.ops.lu.routes.like_stock import stocks_lu
from autotune.ops.lu.stock import INVERTING
from autotune.ops.running.fused import Kernel, fused_route
from autotune.ops.running.routes import Route, Setup


def prepare(kernel: Kernel, shape: torch.Size, dtype: torch.dtype) -> Callable[[Tensor], Any]:
    lu = stocks_lu(INVERTING, shape, dtype)
    call = kernel.call_for(shape, dtype, has_info=True, as_cusolver=lu.as_cusolver)
    return nonfinite.as_by_transpose(call, lu) if lu.of_transpose else call


def inverse(setup: Setup) -> Route:
    return fused_route(setup.spec, prepare)
