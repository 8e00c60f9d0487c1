"""Hides MAGMA from a sweep on torch 2.11, as torch 2.15 and later do. Needs a GPU.

PYTHONPATH=benchmarks/without_magma autotune sweep

`has_magma` stays true, but no batched routine is exported, and neither stock nor the MAGMA preference runs
MAGMA. The cuSOLVER preference stands in for both, so the gains over stock say nothing of a later release.
"""

import ctypes
import re
import sys
from typing import Any


class _WithoutBatchedRoutines(ctypes.CDLL):
    def __getitem__(self, name: str) -> Any:
        if re.fullmatch(r"magma_\w+_batched", name):
            raise AttributeError(name)
        return super().__getitem__(name)


if "autotune.measure.worker" in sys.orig_argv:
    import torch

    prefer = torch.backends.cuda.preferred_linalg_library
    prefer("cusolver")
    vars(torch.backends.cuda)["preferred_linalg_library"] = lambda backend=None: prefer("cusolver")
    vars(ctypes)["CDLL"] = _WithoutBatchedRoutines
