"""What the ops' checks share. Each gives what is wrong, or None."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from autotune.ops.checking.precise import norm
from autotune.ops.declaration import Op
from autotune.ops.running import layouts


def layout(op: Op, arguments: Sequence[Any], results: Sequence[Tensor]) -> str | None:
    """Whether each result has the shape, the dtype and the order that the op declares."""
    if len(results) != len(op.outputs):
        return f"there are {len(results)} results, and {op.name} returns {', '.join(op.outputs)}"
    for name, expected, result in zip(op.outputs, layouts.of_call(op, arguments), results, strict=True):
        if not expected.describes(result):
            return f"its {name} is not {expected}"
    return None


def unsound(sound: Tensor) -> str | None:
    """From a flag for each matrix."""
    if bool(sound.all()):
        return None
    bad = (~sound).flatten().nonzero()
    return f"{len(bad)} of {sound.numel()} matrices are wrong, the first at index {int(bad[0])}"


def residual(difference: Tensor, info: Tensor | None = None) -> str | None:
    # Ten times what a sound factorisation leaves on these inputs, and below what TF32 leaves.
    tolerance = 32 * math.sqrt(difference.shape[-2]) * torch.finfo(difference.dtype).eps
    sound = difference.abs().amax((-2, -1)) <= tolerance
    return unsound(sound if info is None else sound & (info == 0))


def within_rounding(matrices: Tensor, *errors: Tensor) -> str | None:
    """For an orthogonal factorisation. Each error is relative, with a number for each matrix."""
    shorter, longer = sorted(matrices.shape[-2:])
    # Stock's Jacobi methods leave up to a quarter of this.
    tolerance = 32 * max(8, shorter, math.sqrt(longer)) * torch.finfo(matrices.dtype).eps
    return unsound(torch.stack(errors).amax(0) <= tolerance)


def distance(product: Tensor, matrices: Tensor) -> Tensor:
    """Over the norm of the matrices."""
    relative: Tensor = norm(product - matrices) / norm(matrices)
    return relative


def obliqueness(basis: Tensor) -> Tensor:
    return less_identity(basis.mH @ basis).abs().amax((-2, -1))


def disorder(values: Tensor) -> Tensor:
    """1 for each row of values that does not rise, and 0 for the others."""
    return (values.diff() < 0).any(-1).to(values.dtype)


def less_identity(product: Tensor) -> Tensor:
    product.diagonal(0, -2, -1).sub_(1)
    return product


def of_moments(values: Tensor, hermitian: Tensor) -> list[Tensor]:
    """Without vectors, eigenvalues are checked by their sums of powers, which are traces."""
    size = norm(hermitian)[..., None]
    values, scaled = values / size, hermitian / size[..., None]
    traces = scaled.diagonal(0, -2, -1).sum(-1), 1, ((scaled @ scaled) * scaled.mT).sum((-2, -1))
    count = values.shape[-1]
    return [((values**power).sum(-1) - trace).abs() / count**0.5 for power, trace in enumerate(traces, 1)]
