"""The Hermitian eigendecomposition in other array libraries, for `autotune bench`. This never loads torch."""

from __future__ import annotations

from typing import Any

from autotune.ops.peer_calls import Draw, PeerCall, drawn_by, is_near, like_numpy


def _symmetric(draw: Draw) -> Any:
    return (product := draw.with_varied_spectra()) + product.swapaxes(1, 2)


EIGH = PeerCall(
    like_numpy("eigh"),
    drawn_by(_symmetric),
    lambda matrix, values, vectors: is_near(vectors * values @ vectors.T, matrix),
)
