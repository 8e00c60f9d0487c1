import ctypes
import itertools
import math

import torch

from autotune.ops.running import builds

GUARD = 64  # elements on each side of what a route allocates


class Emulator:
    """Stands in for the current GPU. After each launch, it looks for writes beside the call's memory."""

    def __init__(self, compiled, card):
        self._compiled, self._card, self._around, self._turns = compiled, card, [], itertools.count()
        self.launches, self.allocated_bytes, self._has_launched = 0, 0, False

    def empty(self, shape, strides, dtype):
        if self._has_launched:
            self._around, self._has_launched = [], False
        count = math.prod(shape) and 1 + sum(
            (size - 1) * step for size, step in zip(shape, strides, strict=True)
        )
        self._around.append(torch.full((count + 2 * GUARD,), 77, dtype=dtype))
        self.allocated_bytes += count * dtype.itemsize
        return self._around[-1].as_strided(shape, strides, GUARD)

    def clear(self, address, count):
        ctypes.memset(address, 0, 4 * count)

    def is_set(self, flag):
        return ctypes.c_bool.from_address(flag).value

    def card(self):
        return self._card

    def block_shape(self, build):
        return (ctypes.c_int * 3).in_dll(self._compiled(build), builds.BLOCK_SHAPE)

    def launcher(self, build, *sizes):
        def launch(argument):
            self.launches, self._has_launched = self.launches + 1, True
            assert self._compiled(build).launch_blocks(argument, *sizes, next(self._turns) % 2)
            for around in self._around:
                assert (torch.cat([around[:GUARD], around[-GUARD:]]) == 77).all()

        return launch
