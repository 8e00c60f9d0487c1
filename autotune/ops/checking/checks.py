"""What the ops' checks share. Each gives what is wrong, or None."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from autotune.ops.declaration import Op
from autotune.ops.running import calls


def layout(op: Op, arguments: Sequence[Any], results: Sequence[Tensor]) -> str | None:
    """Whether each result has the shape, the dtype and the order that the op declares."""
    problem, batch = calls.problem_of(op, arguments), calls.batch_shape(op, arguments)
    if isinstance(problem, str) or batch is None:
        raise ValueError(f"these are no arguments for {op.name}: {problem}")
    if len(results) != len(op.outputs):
        return f"there are {len(results)} results, and {op.name} returns {', '.join(op.outputs)}"
    for (name, operand), result in zip(op.outputs.items(), results, strict=True):
        shape, dtype = (*batch, *operand.shape_for(problem)), operand.dtype or problem.dtype
        is_right = result.shape == shape and result.dtype == getattr(torch, dtype)
        if not is_right or (operand.column_major and not result.mT.is_contiguous()):
            return f"its {name} is not {'column-major ' * operand.column_major}{dtype} of shape {shape}"
    return None


def residual(difference: Tensor, info: Tensor | None = None) -> str | None:
    # Ten times what a sound factorisation leaves on these inputs, and below what TF32 leaves.
    tolerance = 32 * math.sqrt(difference.shape[-2]) * torch.finfo(difference.dtype).eps
    sound = difference.abs().amax((-2, -1)) <= tolerance
    if info is not None:
        sound &= info == 0
    if bool(sound.all()):
        return None
    bad = (~sound).flatten().nonzero()
    return f"{len(bad)} of {sound.numel()} matrices are wrong, the first at index {int(bad[0])}"


def less_identity(product: Tensor) -> Tensor:
    product.diagonal(0, -2, -1).sub_(1)
    return product
