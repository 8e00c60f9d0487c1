"""The cheapest ways from a tensor to a kernel's argument, and to a new result."""

from __future__ import annotations

import torch
from torch import Tensor

Allocation = tuple[tuple[int, ...], tuple[int, ...], torch.dtype]  # what `empty` takes


def readable(matrices: Tensor) -> tuple[Tensor, tuple[int, ...]]:
    """A tensor whose memory holds these values, with its strides between matrices, rows and columns."""
    strides = matrices.stride()
    if matrices.is_conj() or matrices.is_neg():
        return readable(matrices.resolve_conj().resolve_neg())
    if len(strides) <= 3:
        return matrices, strides if len(strides) == 3 else (0, *strides)
    m, n = matrices.shape[-2:]
    return (matrices, (m * n, n, 1)) if matrices.is_contiguous() else readable(matrices.reshape(-1, m, n))


def _empty_by_dispatcher(shape: tuple[int, ...], strides: tuple[int, ...], dtype: torch.dtype) -> Tensor:
    return torch.empty_strided(shape, strides, dtype=dtype, device="cuda")


# On the current device. Inductor's own way takes half the time.
empty = getattr(getattr(torch._C._dynamo, "guards", None), "_empty_strided_cuda", _empty_by_dispatcher)


def dense(sizes: torch.Size) -> tuple[int, ...]:
    return tuple(sizes[axis + 1 :].numel() for axis in range(len(sizes)))


def column_major(shape: torch.Size, dtype: torch.dtype) -> Allocation:
    return tuple(shape), (*dense(shape)[:-2], 1, shape[-2]), dtype


def info_for(shape: torch.Size) -> Allocation:
    return tuple(shape[:-2]), dense(shape[:-2]), torch.int32


def name_of(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")
