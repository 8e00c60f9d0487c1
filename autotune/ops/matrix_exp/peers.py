"""The matrix exponential in other array libraries, for `autotune bench`. This never loads torch."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy.linalg import expm

from autotune.ops.peer_calls import Draw, PeerCall, drawn_by, is_near


def _with_varied_norms(draw: Draw) -> Any:
    matrices = draw.uniform(draw.rows, draw.rows)
    norms = 0.05 * 400 ** draw.generator.random((draw.count, 1, 1))
    return matrices * norms / np.linalg.norm(matrices, 1, axis=(1, 2), keepdims=True)


MATRIX_EXP = PeerCall(
    {"numpy": "scipy.linalg:expm", "jax": "jax.scipy.linalg:expm"},
    drawn_by(_with_varied_norms),
    lambda matrix, result: is_near(result, expm(matrix)),
)
