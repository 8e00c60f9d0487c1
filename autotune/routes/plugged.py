"""A user's function as a route. It is only ever given the layouts on which a sweep has checked it."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from autotune.gpu import buffers
from autotune.ops import plugins
from autotune.ops.catalog import RouteSpec
from autotune.routes import Route

# Each tensor argument: row-major matrices, column-major factors, or pivots.
_ARGUMENTS = {"lu_solve": "cpr", "cholesky_solve": "rc", "cholesky_inverse": "c"}
_RESULTS = {"inv": ("inverse", "info"), "lu_factor": ("lu", "pivots", "info"), "cholesky": ("factor", "info")}


def _axes(layout: str) -> int:
    return 1 if layout == "p" else 2


def _with_one_batch_axis(tensor: Tensor, layout: str, batch: torch.Size) -> Tensor:
    if len(batch) != 1 or tensor.shape[: -_axes(layout)] != batch:
        own = tensor.shape[-_axes(layout) :]
        tensor = tensor.expand(*batch, *own).reshape(-1, *own)
    return buffers.borrowed(tensor) if layout == "c" else tensor.resolve_conj().resolve_neg().contiguous()


def _column_major(result: Tensor, batch: torch.Size) -> Tensor:
    """With stock's strides even on an axis of size 1, which a compiled program checks."""
    rows, columns = result.shape[1:]
    if len(batch) == 1 and result.stride() == (rows * columns, 1, rows):
        return buffers.borrowed(result)
    return buffers.borrowed(result).mT.view(-1).view(*batch, columns, rows).mT


def load(spec: RouteSpec) -> Route:
    function, layouts = plugins.function_of(spec), _ARGUMENTS.get(spec.op, "r")
    results = _RESULTS.get(spec.op, ("result",))

    def call(*arguments: Any) -> Any:
        pairs = list(zip(arguments, layouts, strict=False))  # `upper` comes last, and has no layout
        batch, *others = {tensor.shape[: -_axes(layout)] for tensor, layout in pairs}
        if others:
            batch = torch.broadcast_shapes(batch, *others)
        answer = function(*(_with_one_batch_axis(*pair, batch) for pair in pairs), *arguments[len(pairs) :])
        parts = answer if isinstance(answer, tuple | list) else (answer,)
        if len(parts) != len(results) or not all(isinstance(part, Tensor) for part in parts):
            raise TypeError(f"a route for {spec.op} must return tensors: {', '.join(results)}")
        first = _column_major(parts[0], batch)
        rest = (part.contiguous().view((*batch, *part.shape[1:])) for part in parts[1:])
        return first if len(results) == 1 else (first, *rest)

    return Route(call)
