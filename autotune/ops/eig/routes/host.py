"""geev in the host's LAPACK, with the batch divided among as many threads as torch uses."""

from __future__ import annotations

import functools
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
from torch import Tensor

from autotune.errors import FLAGGED, LeftToStockError
from autotune.ops.eig import EIG
from autotune.ops.eig.reference import stock
from autotune.ops.running import layouts
from autotune.ops.running.routes import Route, Setup

_ELEMENTS_FOR_A_THREAD = 1024  # fewer take less time than handing them over

_pool = functools.cache(lambda threads: ThreadPoolExecutor(threads, "autotune-eig"))


def _is_of_moderate_scale(matrices: np.ndarray) -> bool:
    """geev scales any other matrix, and MKL's has then corrupted the heap where it did not converge."""
    precision, largest = np.finfo(matrices.dtype), abs(matrices).max((1, 2))  # in a tenth of torch's time
    least = 2 * precision.tiny**0.5 / precision.eps
    return bool(((largest == 0) | ((least < largest) & (largest < 1 / least))).all())


def eig(matrices: Tensor, eigenvectors: bool) -> tuple[Tensor, ...]:
    n, threads = matrices.shape[-1], torch.get_num_threads()
    on_host = matrices.detach().reshape(-1, n, n).cpu()
    if not _is_of_moderate_scale(on_host.numpy(force=True)):
        raise LeftToStockError(FLAGGED)
    first, *others = on_host.chunk(max(1, min(threads, on_host.numel() // _ELEMENTS_FOR_A_THREAD)))
    started = [_pool(threads).submit(stock, part, eigenvectors) for part in others]
    try:
        answers = [stock(first, eigenvectors), *(each.result() for each in started)]
    except torch.linalg.LinAlgError:  # type: ignore[attr-defined]
        raise LeftToStockError(FLAGGED) from None
    results = [torch.cat(parts).to(matrices.device) for parts in zip(*answers, strict=True)]
    return layouts.as_stock_returns(EIG, (matrices, eigenvectors), results)


def load(setup: Setup) -> Route:
    return Route(eig)
