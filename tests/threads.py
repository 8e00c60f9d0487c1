"""Stock's SVD on a GPU is a long chain of small kernels, which leaves room for many others beside it."""

from concurrent.futures import ThreadPoolExecutor

import torch

THREADS = 12


def side_by_side(function, items, op, device):
    """`map`, but for that op on a GPU with a stream for each thread. The results must be finished."""
    if (op, device) != ("svd", "cuda"):
        return [*map(function, items)]
    torch.linalg.svdvals(torch.ones(2, 2, device=device))  # stock's first call must come from one thread
    with ThreadPoolExecutor(THREADS, initializer=lambda: torch.cuda.set_stream(torch.cuda.Stream())) as pool:
        return [*pool.map(function, items)]
