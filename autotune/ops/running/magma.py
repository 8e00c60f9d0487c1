"""What the routes on MAGMA's batched routines share."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from torch import Tensor

from autotune.gpu import buffers, driver, handles, magma
from autotune.ops.running.routes import Setup

_MAX_MATRICES = 65535  # in one solve, as in PyTorch: some kernels have the batch on a grid's third axis


class Caller:
    """PyTorch makes a queue for each call, has the pointer arrays on the host, and waits. `kept` does not."""

    def __init__(self, setup: Setup, routine: str, *, kept: bool) -> None:
        self.library, self.kept = magma.load(setup.magma_path), kept
        self.library.require(routine)

    @contextmanager
    def ready(self, *tensors: Tensor) -> Iterator[tuple[int, list[Tensor]]]:
        batch = buffers.count(tensors[0])
        arrays = [buffers.pointers(tensor, batch, on_host=not self.kept) for tensor in tensors]
        with handles.magma_queue(self.library, tensors[0].get_device(), kept=self.kept) as queue:
            yield queue, arrays
            if not self.kept:
                driver.wait()


def in_parts(arrays: list[Tensor]) -> Iterator[tuple[int, list[int]]]:
    batch = arrays[0].numel()
    for first in range(0, batch, _MAX_MATRICES):
        yield min(_MAX_MATRICES, batch - first), [array.data_ptr() + 8 * first for array in arrays]
