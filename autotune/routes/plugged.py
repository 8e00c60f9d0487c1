"""A user's function as a route. It is only ever given the layouts on which a sweep has checked it."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from autotune import plugins
from autotune.catalog import RouteSpec
from autotune.routes import Route, buffers

# Each tensor argument: row-major matrices, column-major factors, or pivots.
_ARGUMENTS = {"lu_solve": "cpr", "cholesky_solve": "rc", "cholesky_inverse": "c"}
_RESULTS = {"inv": 2, "lu_factor": 3, "cholesky": 2}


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
    results = _RESULTS.get(spec.op, 1)

    def call(*arguments: Any) -> Any:
        pairs = list(zip(arguments, layouts, strict=False))  # `upper` comes last, and has no layout
        batch, *others = {tensor.shape[: -_axes(layout)] for tensor, layout in pairs}
        if others:
            batch = torch.broadcast_shapes(batch, *others)
        answer = function(*(_with_one_batch_axis(*pair, batch) for pair in pairs), *arguments[len(pairs) :])
        if results == 1:
            return _column_major(answer, batch)
        if not isinstance(answer, tuple | list) or len(answer) != results:
            raise TypeError(f"a route for {spec.op} returns {results} tensors, the last of them info")
        first, *rest = answer
        return _column_major(first, batch), *(
            each.contiguous().view((*batch, *each.shape[1:])) for each in rest
        )

    return Route(call)
