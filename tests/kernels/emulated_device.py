import ctypes
import functools
import itertools
import math
from ctypes import c_int, c_int64, c_uint, c_void_p

import torch

from autotune.kernels.plan import Card
from autotune.ops.registry import OPS, timed_route
from autotune.ops.running import planned

GUARD = 64  # elements on each side of what a route allocates
HOPPER = Card(227 << 10, 132)


class Emulator:
    """Stands in for a GPU. Its launches run their threads forwards and backwards in turns.

    After each, it looks for writes beside the call's memory.
    """

    def __init__(self, compiled, card=HOPPER, is_capturing=False):
        self._compiled, self._card, self._around, self._turns = compiled, card, [], itertools.count()
        self._is_capturing, self._has_launched, self._shared_flag = is_capturing, False, c_int()
        self.launches, self.compiled_launches, self.allocated_bytes, self._builds = 0, 0, 0, []

    def route(self, op, name, planner=None):
        planner = planner or planned.planner_of(timed_route(op, name))
        return planned.route_on(lambda index: self, OPS[op], planner).call

    def forget_allocations(self):
        self._around, self._has_launched = [], False

    def empty(self, shape, strides, dtype):
        if self._has_launched:
            self.forget_allocations()
        count = math.prod(shape) and 1 + sum(
            (size - 1) * step for size, step in zip(shape, strides, strict=True)
        )
        self._around.append(torch.full((count + 2 * GUARD,), 77, dtype=dtype))
        if dtype == torch.uint8:  # a workspace, in which these bytes are NaN
            self._around[-1][GUARD:-GUARD] = 0xFF
        self.allocated_bytes += count * dtype.itemsize
        return self._around[-1].as_strided(shape, strides, GUARD)

    def clear(self, tensor):
        tensor.zero_()

    def flag(self):
        return ctypes.c_int()

    def was_set(self, flag):
        return bool(flag.value) and not self._is_capturing

    def card(self):
        return self._card

    def _launch(self, build, grid, block, shared_bytes, argument, is_cooperative=False):
        self.launches += 1
        assert grid <= self._card.multiprocessors or not is_cooperative
        library = self._compiled(build)
        launch = library.launch_together if is_cooperative else library.launch_blocks
        return launch(argument, grid, block, shared_bytes, next(self._turns) % 2)

    def _check_guards(self):
        self._has_launched = True
        for around in self._around:
            assert (torch.cat([around[:GUARD], around[-GUARD:]]) == 77).all()

    def launcher(self, build, is_cooperative=False):
        def launch(*sizes_and_argument):
            assert self._launch(build, *sizes_and_argument, is_cooperative)
            self._check_guards()

        return launch

    def multiplier(self, product):
        (rows, columns, inner), dtype = product.sizes, getattr(torch, product.dtype)

        def tensor(address, view, *shape):
            """It refuses what cuBLAS would."""
            strides = view.matrix, view.row, view.vector
            step, pitch = strides[:0:-1] if view.is_conjugated else strides[1:]
            assert step == 1 and pitch >= shape[1 + view.is_conjugated] > 0
            count = 1 + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
            memory = (ctypes.c_char * (count * dtype.itemsize)).from_address(address)
            values = torch.frombuffer(memory, dtype=dtype).as_strided(shape, strides)
            return values.conj() if view.is_conjugated else values

        def multiply(batch, left, right, target):
            left, right = (
                tensor(left, product.left, batch, rows, inner),
                tensor(right, product.right, batch, inner, columns),
            )
            target = tensor(target, product.target, batch, rows, columns)
            target.copy_(torch.baddbmm(target, left, right, alpha=product.alpha, beta=product.beta))
            self._check_guards()

        return multiply

    def address_of(self, build):
        self._builds.append(build)
        return len(self._builds) - 1

    @functools.cached_property
    def _driver(self):
        @ctypes.CFUNCTYPE(c_int, c_int64, *[c_uint] * 7, c_void_p, ctypes.POINTER(c_void_p), c_void_p)
        def launch(
            function, grid, _y, _z, block, _block_y, _block_z, shared_bytes, _stream, arguments, _extra
        ):
            self.compiled_launches += 1
            return not self._launch(self._builds[function], grid, block, shared_bytes, c_void_p(arguments[0]))

        @ctypes.CFUNCTYPE(c_int, c_void_p, c_uint, ctypes.c_size_t, c_void_p)
        def clear(address, value, count, _stream):
            ctypes.memset(address, value, 4 * count)
            return 0

        @ctypes.CFUNCTYPE(c_int, c_void_p, ctypes.POINTER(c_int))
        def is_capturing(_stream, status):
            status[0] = self._is_capturing
            return 0

        return launch, clear, None, is_capturing, ctypes.CFUNCTYPE(c_int, c_void_p)(lambda _stream: 0)

    def entry_points(self):
        return [ctypes.cast(each, c_void_p).value or 0 for each in self._driver]

    def shared_flag(self):
        return self._shared_flag
