"""The pseudo-inverse of small matrices. After the SVD stock launches eight kernels, and this launches one."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from autotune.errors import WrongRouteError
from autotune.gpu.tensors import name_of
from autotune.kernels.execute import Device, executor
from autotune.ops.svd.kernels import pinv

_MOST_WORK = 2**24  # multiplications. Past that, cuBLAS's product saves more than the launches cost
_MAX_SHAPES = 1024
build = pinv.build
Shortcut = Callable[..., Tensor | None]


def _check(finish: Callable[..., Callable[..., Tensor]], like: Tensor) -> None:
    """On factors that need not be orthonormal. The tolerances each drop a value."""
    generator, real = torch.Generator("cpu").manual_seed(0), like.dtype.to_real()
    left, right = (
        torch.randn(2, 3, side, dtype=like.dtype, generator=generator, device="cpu") for side in (5, 3)
    )
    values = torch.tensor([[8, 4, 1], [1, 0.7, 0.3]], dtype=real, device="cpu")
    tolerances = (torch.tensor(each, dtype=torch.float64, device="cpu") for each in (0.5, 0.25))
    answer = finish(torch.Size((2, 5, 3)), True)(
        *(each.to(like.device) for each in (left, values, right, *tolerances))
    )
    expected = (right[:, :2, :, None] / values[:, :2, None, None] * left[:, :2, None].conj()).sum(1)
    if not (answer.cpu() - expected).abs().max() < 100 * torch.finfo(real).eps:
        raise WrongRouteError("its answer is not stock's")


def on(device: Device, like: Tensor) -> Shortcut:
    """For one device and dtype. The function returns None for a call that it does not take."""

    @functools.lru_cache(_MAX_SHAPES)
    def finish(shape: torch.Size, has_tolerances: bool) -> Callable[..., Any]:
        return executor(pinv.plan(name_of(like.dtype), shape, has_tolerances), device)

    _check(finish, like)
    usual = (), torch.float64, like.device  # for a tolerance that PyTorch has made of a plain number

    def call(matrices: Tensor, *, atol: Any = None, rtol: Any = None, hermitian: bool = False) -> Any:
        shape, tolerances = matrices.shape, () if atol is None and rtol is None else (atol, rtol)
        if hermitian or len(shape) < 2 or not 0 < shape.numel() * min(shape[-2:]) <= _MOST_WORK:
            return None
        if any(each is None or (each.shape, each.dtype, each.device) != usual for each in tolerances):
            return None
        left, values, right = torch._linalg_svd(matrices, False, True)
        if not (right.is_contiguous() and right.is_conj() == right.is_complex()):  # as it is on a GPU
            right = right.conj().resolve_conj().contiguous()
        return finish(shape, bool(tolerances))(left, values, right, *tolerances)

    return call


def load(like: Tensor) -> Shortcut:
    from autotune.gpu import device

    return on(device.numbered(like.get_device()), like)
