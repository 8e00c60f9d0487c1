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


def eig(matrices: Tensor, eigenvectors: bool) -> tuple[Tensor, ...]:
    n, threads = matrices.shape[-1], torch.get_num_threads()
    on_host = matrices.detach().reshape(-1, n, n).cpu()
    if not np.isfinite(on_host.numpy(force=True)).all():  # which takes a tenth of torch's time
        raise LeftToStockError(FLAGGED)
    first, *others = on_host.chunk(max(1, min(threads, on_host.numel() // _ELEMENTS_FOR_A_THREAD)))
    started = [_pool(threads).submit(stock, part, eigenvectors) for part in others]
    answers = [stock(first, eigenvectors), *(each.result() for each in started)]
    results = [torch.cat(parts).to(matrices.device) for parts in zip(*answers, strict=True)]
    return layouts.as_stock_returns(EIG, (matrices, eigenvectors), results)


def load(setup: Setup) -> Route:
    return Route(eig)
