"""The reduced SVD in other array libraries, for `autotune bench`. This never loads torch."""

from __future__ import annotations

from autotune.ops.peer_calls import Draw, PeerCall, drawn_by, is_near, like_numpy

SVD = PeerCall(
    like_numpy("svd"),
    drawn_by(Draw.with_varied_spectra),
    lambda matrix, left, values, right: is_near(left * values @ right, matrix),
    call=lambda svd, matrix: svd(matrix, full_matrices=False),
)
