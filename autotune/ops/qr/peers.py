"""QR and least squares in other array libraries, for `autotune bench`. This never loads torch."""

from __future__ import annotations

from typing import Any

from autotune.ops.peer_calls import Draw, PeerCall, drawn_by, is_near, like_numpy


def _lstsq_over_a_batch_in_jax(matrices: Any, rhs: Any) -> Any:
    import jax

    return jax.vmap(jax.numpy.linalg.lstsq)(matrices, rhs)


QR = PeerCall(
    like_numpy("qr"),
    drawn_by(Draw.with_varied_spectra),
    lambda matrix, basis, triangle: is_near(basis @ triangle, matrix),
)
LSTSQ = PeerCall(
    {"jax": f"{__name__}:_lstsq_over_a_batch_in_jax"},
    drawn_by(Draw.with_heavy_diagonal, Draw.right_hand_sides),
    lambda matrix, rhs, solution: is_near(matrix.T @ (matrix @ solution), matrix.T @ rhs),
    call=lambda lstsq, matrix, rhs: lstsq(matrix, rhs)[0],
)
