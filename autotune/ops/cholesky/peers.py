"""The Cholesky ops in other array libraries, for `autotune bench`. This never loads torch.

The factor is always the lower one, since CuPy computes no other.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from autotune.ops.peer_calls import Draw, PeerCall, drawn_by, is_near, like_numpy
from autotune.ops.triangular.peers import lower_triangles


def _positive_definite(draw: Draw) -> Any:
    matrices = draw.with_heavy_diagonal()
    return (matrices + matrices.swapaxes(1, 2)) / 2


def _solve_twice_in_cupy(factored: tuple[Any, bool], rhs: Any) -> Any:
    """CuPy's own `cho_solve` takes one right-hand side at a time, which would flatter us."""
    from cupyx.scipy.linalg import solve_triangular

    factor, _ = factored
    return solve_triangular(factor, solve_triangular(factor, rhs, lower=True), lower=True, trans="T")


CHOLESKY = PeerCall(
    like_numpy("cholesky"),
    drawn_by(_positive_definite),
    lambda matrix, factor: is_near(factor @ factor.T, matrix),
)
CHOLESKY_SOLVE = PeerCall(
    {"cupy": f"{__name__}:_solve_twice_in_cupy", "jax": "jax.scipy.linalg:cho_solve"},
    drawn_by(lower_triangles, Draw.right_hand_sides),
    lambda factor, rhs, solution: is_near(factor @ (factor.T @ solution), rhs),
    call=lambda cho_solve, factor, rhs: cho_solve((factor, True), rhs),
)
# No peer has a function for this, so its users solve for an identity.
CHOLESKY_INVERSE = replace(
    CHOLESKY_SOLVE, make_inputs=drawn_by(lower_triangles, lambda draw: np.eye(draw.rows)[None])
)
