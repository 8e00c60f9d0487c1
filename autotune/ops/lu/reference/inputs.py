"""Matrices that cannot be factored without pivoting."""

from __future__ import annotations

import torch
from torch import Tensor

from autotune.core.problem import Problem
from autotune.ops.checking.inputs import Draw


def needing_pivots(problem: Problem, device: torch.device, seed: int) -> Tensor:
    """A heavy diagonal with its rows shuffled, since swapping distant rows costs some routes more."""
    draw = Draw(problem, device, seed)
    matrices, keys = draw.noise(), draw.for_each_row()
    if problem.n > 1:
        # The first row never stays first, and there is a zero where the first pivot would be.
        keys[:, 0] = torch.maximum(keys[:, 0], keys[:, 1]) + 1e-3
        matrices[:, 0, 0] = 0
    heavy = keys.argsort().unsqueeze(1)
    return matrices.scatter_(1, heavy, matrices.gather(1, heavy) + 3)
