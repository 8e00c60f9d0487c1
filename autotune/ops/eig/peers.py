"""The general eigendecomposition in other array libraries, for `autotune bench`. This never loads torch."""

from __future__ import annotations

from autotune.ops.peer_calls import PeerCall, drawn_by, is_near, like_numpy

EIG = PeerCall(
    like_numpy("eig"),
    drawn_by(lambda draw: draw.uniform(draw.rows, draw.rows)),
    lambda matrix, values, vectors: is_near(vectors * values, matrix @ vectors),
)
