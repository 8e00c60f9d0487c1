"""The launch that makes the pseudo-inverse from an SVD."""

from __future__ import annotations

import math
from pathlib import Path

from autotune.kernels.arguments import Pointer, Struct, ceil_div
from autotune.kernels.call import Allocation
from autotune.kernels.kernel import Build, Kernel
from autotune.kernels.plan import Launch, LaunchConfig, Plan

_TENSORS = {
    "left": "const T*",  # U and V, both column-major
    "values": "const Real*",
    "right": "const T*",
    "atol": "const double*",
    "rtol": "const double*",
    "result": "T*",
}
_ARGS = Struct("PinvArgs", **_TENSORS, batch="int", m="int", n="int")
_KERNEL, _THREADS = Kernel("pinv", Path(__file__).with_name("pinv.cu"), _ARGS), 128


def build(dtype: str) -> Build:
    return _KERNEL.build(dtype, THREADS=_THREADS)


def plan(dtype: str, shape: tuple[int, ...], has_tolerances: bool) -> Plan:
    """For matrices of this shape. It takes the tensors in the order above, less any tolerances."""
    *batch, m, n = shape
    turned = *batch, n, m
    result = Allocation(turned, tuple(math.prod(turned[at + 1 :]) for at in range(len(turned))), dtype)
    config = LaunchConfig(build(dtype), ceil_div(math.prod(shape), _THREADS), _THREADS)
    names = [name for name in _TENSORS if has_tolerances or not name.endswith("tol")]
    fields = {name: Pointer(at) for at, name in enumerate(names)}
    launch = Launch(config, *_ARGS.pack({**fields, "batch": math.prod(batch), "m": m, "n": n}))
    return Plan(len(names) - 1, (result,), 1, (launch,))
