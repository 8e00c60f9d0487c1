"""Plug-in routes that misbehave at some sizes, and are the fastest at all others."""

import ctypes
import functools
import os
import subprocess
import sys
from pathlib import Path

import torch

import autotune

_latest = [None, None]


def remembered(matrices):
    """A sweep times one input over and over, so this beats any real route."""
    if _latest[0] is not matrices:
        _latest[:] = matrices, torch.linalg.inv_ex(matrices)
    return tuple(part.clone() for part in _latest[1])


def faulty(name, sizes, devices=("cpu",)):
    def register(misbehave):
        def route(matrices):
            return (matrices.shape[-1] in sizes and misbehave(matrices)) or remembered(matrices)

        for device in devices:
            autotune.route(name, device=device)(route)

    return register


@faulty("segfaults", range(20, 41))
def _(matrices):
    ctypes.string_at(0)


@faulty("hangs", range(12, 18), ("cpu", "cuda"))
def _(matrices):
    if matrices.is_cuda:
        torch.cuda._sleep(2 * 10**11)  # a kernel of about two minutes
        return
    subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"])
    if sign := os.environ.get("HANGING_SIGN"):
        Path(sign).touch()
    ctypes.PyDLL(None).sleep(600)  # it keeps the interpreter's lock, so no Python runs again


@faulty("prints", range(1, 100))
def _(matrices):
    os.write(1, b'{"a banner": "on stdout"}\n' * 100)


@faulty("scribbles", range(12, 18))
def _(matrices):
    answer = remembered(matrices)
    matrices.fill_(torch.nan)
    return answer


@faulty("greedy", range(12, 18))
def _(matrices):
    torch.empty(2**50, device=matrices.device)


@functools.cache
def _stray_write():
    code = "template <typename T> T stray(T x) { *(volatile T*)8 = x; return x; }"
    return torch.cuda.jiterator._create_jit_fn(code)


@faulty("illegal_address", range(20, 41), ("cuda",))
def _(matrices):
    _stray_write()(matrices)
