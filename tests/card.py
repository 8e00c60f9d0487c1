"""`--card 75:64` makes the GPU tests build PTX for compute 7.5, and hold shared memory to 64 KiB."""

import pytest

from autotune.errors import PastLimitError
from autotune.ops.declaration import FusedKernels, OrthogonalKernels
from autotune.ops.registry import OPS
from autotune.ops.running import builds


def stand_in(card, patch):
    from autotune.gpu import nvrtc

    capability, _, kib = card.partition(":")
    patch.setattr(nvrtc, "current_architecture", lambda: nvrtc.Architecture(int(capability), as_ptx=True))
    if kib:
        patch.setattr(nvrtc, "shared_memory_limit", lambda: int(kib) << 10)


def fits(spec, problem):
    """Whether this card has the shared memory for a problem that the route takes."""
    if not spec.is_one_launch or isinstance(OPS[spec.op].fused, OrthogonalKernels):  # those spill
        return True
    import torch

    from autotune.ops import checking
    from autotune.ops.running import fused, routes

    if not torch.cuda.is_available():
        pytest.skip("needs an NVIDIA GPU")
    if isinstance(OPS[spec.op].fused, FusedKernels):
        return fused._kernel(0, builds.for_problem(spec.name, spec.op, problem.dtype, problem.n))._fits
    try:
        routes.load(spec).call(*checking.make_input(problem, torch.device("cuda"), 0))
    except PastLimitError:
        return False
    return True
