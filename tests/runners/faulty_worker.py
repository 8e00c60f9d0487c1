"""A real worker whose CPU routes misbehave."""

import os
import runpy
import signal

import torch

from autotune.ops.lu.routes import cpu
from autotune.ops.running.routes import Route


def crashes_at_5(matrices):
    print("a banner on stdout", flush=True)
    if matrices.shape[-1] == 5:
        os.kill(os.getpid(), signal.SIGSEGV)
    return torch.linalg.inv_ex(matrices)


def wrong_at_5_and_raises_at_6(matrices):
    if matrices.shape[-1] == 6:
        raise RuntimeError("invalid argument")
    inverse, info = torch.linalg.inv_ex(matrices)
    if matrices.shape[-1] == 5:
        inverse[-1] = 0
    return inverse, info


def takes_nan_for_singular(matrices):
    inverse, info = torch.linalg.inv_ex(matrices)
    return inverse, info + 2 * matrices.isnan().any(-1).any(-1).int()


cpu.solve = lambda setup: Route(crashes_at_5)
cpu.lu_solve = lambda setup: Route(wrong_at_5_and_raises_at_6)
cpu.triangular = lambda setup: Route(takes_nan_for_singular)
runpy.run_module("autotune.measure.worker", run_name="__main__")
