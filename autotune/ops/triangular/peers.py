"""The triangular solve in other array libraries, for `autotune bench`. This never loads torch."""

from __future__ import annotations

from typing import Any

import numpy as np

from autotune.ops.peer_calls import Draw, PeerCall, drawn_by, is_near


def lower_triangles(draw: Draw) -> Any:
    return np.tril(draw.with_heavy_diagonal())


SOLVE_TRIANGULAR = PeerCall(
    {"cupy": "cupyx.scipy.linalg:solve_triangular", "jax": "jax.scipy.linalg:solve_triangular"},
    drawn_by(lower_triangles, Draw.right_hand_sides),
    lambda triangle, rhs, solution: is_near(triangle @ solution, rhs),
    call=lambda solve_triangular, triangle, rhs: solve_triangular(triangle, rhs, lower=True),
)
