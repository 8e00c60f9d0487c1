"""The factorisation and the inverse, each in one launch of the package's own kernels."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from autotune.ops.running.fused import Kernel, fused_route
from autotune.ops.running.routes import Route, Setup


def prepare(
    kernel: Kernel, shape: torch.Size, dtype: torch.dtype, upper: bool, *, has_info: bool
) -> Callable[[Tensor], Any]:
    is_single = shape[:-2].numel() == 1  # stock gives a single matrix to cuSOLVER's unbatched routine
    return kernel.call_for(shape, dtype, has_info=has_info, as_cusolver=is_single, upper=upper)


def cholesky(setup: Setup) -> Route:
    return fused_route(setup.spec, partial(prepare, has_info=True))


def inverse(setup: Setup) -> Route:
    return fused_route(setup.spec, partial(prepare, has_info=False))
