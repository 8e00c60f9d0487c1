"""The LU and its ops in other array libraries, for `autotune bench`. This never loads torch."""

from __future__ import annotations

from typing import Any

import numpy as np

from autotune.ops.peer_calls import Draw, PeerCall, drawn_by, is_near, like_numpy


def _needing_pivots(draw: Draw) -> Any:
    order = draw.generator.random((draw.count, draw.rows, 1)).argsort(axis=1)
    return np.take_along_axis(draw.with_heavy_diagonal(), order, axis=1)


def _with_pivots_near_one(draw: Draw) -> Any:
    return _needing_pivots(draw) / 3


def _factors(draw: Draw) -> Any:
    return draw.uniform(draw.rows, draw.rows, draw.rows**-0.5 / 3) + 2 * np.eye(draw.rows)


def _pivots(draw: Draw) -> Any:
    """Each row is swapped with any from itself down. SciPy counts from 0."""
    return draw.generator.integers(np.arange(draw.rows), draw.rows, (draw.count, draw.rows), np.int32)


def _factored_matrix(lu: Any, pivots: Any) -> Any:
    matrix = (np.tril(lu, -1) + np.eye(len(lu))) @ np.triu(lu)
    for row, other in reversed(list(enumerate(pivots))):
        matrix[[row, other]] = matrix[[other, row]]
    return matrix


INV = PeerCall(
    like_numpy("inv"),
    drawn_by(_needing_pivots),
    lambda matrix, inverse: is_near(matrix @ inverse[:, :1], np.eye(len(matrix), 1)),
)
LU_FACTOR = PeerCall(
    {"jax": "jax.scipy.linalg:lu_factor"},
    drawn_by(_needing_pivots),
    lambda matrix, lu, pivots: is_near(_factored_matrix(lu, pivots), matrix),
)
LU_SOLVE = PeerCall(
    {"jax": "jax.scipy.linalg:lu_solve"},
    drawn_by(_factors, _pivots, Draw.right_hand_sides),
    lambda lu, pivots, rhs, solution: is_near(_factored_matrix(lu, pivots) @ solution, rhs),
    call=lambda lu_solve, lu, pivots, rhs: lu_solve((lu, pivots), rhs),
)
SOLVE = PeerCall(
    like_numpy("solve"),
    drawn_by(_needing_pivots, Draw.right_hand_sides),
    lambda matrix, rhs, solution: is_near(matrix @ solution, rhs),
)
DET = PeerCall(
    like_numpy("det"),
    drawn_by(_with_pivots_near_one),
    lambda matrix, determinant: is_near(determinant, np.linalg.det(matrix)),
)
SLOGDET = PeerCall(
    like_numpy("slogdet"),
    drawn_by(_with_pivots_near_one),
    lambda matrix, sign, logarithm: is_near(sign * np.exp(logarithm), np.linalg.det(matrix)),
)
