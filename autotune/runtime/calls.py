"""The functional overloads that can be rerouted, and what problem a call to each one poses."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from autotune.core.problem import Problem
from autotune.gpu import tensors
from autotune.ops import catalog

# From a call's kind (the matrices' shapes and the first dtype) and its arguments: a key that is equal for
# calls that are decided alike, and the arguments that a route takes.
Reading = tuple[Hashable, tuple[Any, ...]]


def _inv(kind: Hashable, matrices: Tensor, *, check_errors: bool = False) -> Reading:
    return (kind, matrices.get_device()), (matrices,)


def _lu_factor(
    kind: Hashable, matrices: Tensor, *, pivot: bool = True, check_errors: bool = False
) -> Reading:
    return (kind, matrices.get_device(), pivot), (matrices,)


def _lu_solve(
    kind: Hashable, lu: Tensor, pivots: Tensor, sides: Tensor, *, left: bool = True, adjoint: bool = False
) -> Reading:
    devices = lu.get_device(), pivots.get_device(), sides.get_device()
    return (kind, pivots.shape, pivots.dtype, sides.dtype, devices, left, adjoint), (
        lu,
        pivots,
        sides,
    )


def _cholesky(
    kind: Hashable, matrices: Tensor, upper: bool = False, *, check_errors: bool = False
) -> Reading:
    return (kind, matrices.get_device(), upper), (matrices, upper)


def _cholesky_solve(kind: Hashable, sides: Tensor, factor: Tensor, upper: bool = False) -> Reading:
    key = kind, factor.dtype, sides.get_device(), factor.get_device(), upper
    return key, (sides, factor, upper)


@dataclass(frozen=True)
class Overload:
    op: str
    name: str  # in aten
    read: Callable[..., Reading]
    matrix_at: int = 0  # among a route's arguments
    sides_at: int | None = None

    @property
    def second_matrix_at(self) -> int:
        """0 where there is just one."""
        return max(self.matrix_at, self.sides_at or 0)

    @property
    def takes_one_argument(self) -> bool:
        """And the rest by keyword."""
        return self.name.endswith("_ex")

    def problem(self, given: tuple[Any, ...], options: dict[str, Any]) -> Problem | str:
        """Or why there is none. A wrong call gets none, so that stock raises its own error."""
        matrices = given[self.matrix_at]
        sides = matrices if self.sides_at is None else given[self.sides_at]
        dtype = tensors.name_of(matrices.dtype)
        if dtype not in catalog.DTYPES:
            return f"the dtype is {dtype}"
        if not options.get("pivot", True) or not options.get("left", True) or options.get("adjoint"):
            return "unpivoted, transposed or from the right"
        if matrices.dim() < 2 or matrices.shape[-1] != matrices.shape[-2]:
            return "not square matrices"
        batch = _batch(matrices, sides)
        if batch is None or (self.op == "lu_solve" and not _are_pivots(given[1], matrices)):
            return "the arguments do not go together"
        if not matrices.numel() or not sides.numel():
            return "empty"
        spec = catalog.OPS[self.op]
        nrhs, upper = sides.shape[-1] if spec.has_nrhs else None, bool(given[-1]) if spec.has_upper else None
        return Problem(self.op, dtype, matrices.shape[-1], batch, nrhs, upper)


def _batch(matrices: Tensor, sides: Tensor) -> int | None:
    alike = (sides.dtype, sides.device) == (matrices.dtype, matrices.device)
    if not alike or sides.dim() < 2 or sides.shape[-2] != matrices.shape[-1]:
        return None
    if sides.shape[:-2] == matrices.shape[:-2]:
        return sides.shape[:-2].numel()
    try:
        return int(torch.broadcast_tensors(matrices[..., :0, :0], sides[..., :0, :0])[0].shape[:-2].numel())
    except RuntimeError:
        return None


def _are_pivots(pivots: Tensor, lu: Tensor) -> bool:
    return (pivots.shape, pivots.dtype, pivots.device) == (lu.shape[:-1], torch.int32, lu.device)


OVERLOADS = {
    overload.op: overload
    for overload in (
        Overload("inv", "linalg_inv_ex", _inv),
        Overload("lu_factor", "linalg_lu_factor_ex", _lu_factor),
        Overload("lu_solve", "linalg_lu_solve", _lu_solve, sides_at=2),
        Overload("cholesky", "linalg_cholesky_ex", _cholesky),
        Overload("cholesky_solve", "cholesky_solve", _cholesky_solve, matrix_at=1, sides_at=0),
        Overload("cholesky_inverse", "cholesky_inverse", _cholesky),
    )
}
