"""Every public function that is rerouted, and seeded input of the kinds on which methods part ways."""

import math

import torch
from torch import linalg

from autotune.ops.checking import families, precise

NOT_FINITE, SINGULAR, NEARLY_SINGULAR, REGULAR = "not finite", "singular", "singular by rounding", "regular"
HERMITIAN = ("cholesky", "eigh")
OF_A_FACTOR = ("lu_solve", "solve_triangular", "cholesky_solve", "cholesky_inverse")
RECTANGULAR = ("qr", "lstsq", "svd")


def _product_of_lu(packed, pivots, *info):
    permutation, lower, upper = torch.lu_unpack(packed, pivots)
    return permutation @ lower @ upper, *info


def _no_swaps(packed):
    rows = torch.arange(1, packed.shape[-1] + 1, dtype=torch.int32, device=packed.device)
    return rows.expand(packed.shape[:-1]).contiguous()


def _values_and_product(left, values, right):
    count = values.shape[-1]
    return values, left[..., :count] * values[..., None, :] @ right[..., :count, :]


def _of_svd(left, values, right):
    return _values_and_product(left, values, right.mH)


def _of_eigh(values, vectors):
    return _values_and_product(vectors, values, vectors.mH)


def _moments(matrices, values):
    """They do not depend on the values' order. The 1 beside them sets the scale of a rounding."""
    scaled = precise.widened(values) / precise.unit_of(matrices)[..., 0] / values.shape[-1]
    return torch.stack([each.mean(-1) for each in (torch.ones_like(scaled), scaled, scaled * scaled)], -1).to(
        values.dtype
    )


def _of_eig(matrices, values, vectors):
    unit = precise.unit_of(matrices) * values.shape[-1]
    missed = (matrices / unit).to(vectors.dtype) @ vectors - vectors * (values[..., None, :] / unit)
    return _moments(matrices, values), linalg.vector_norm(vectors, dim=-2) + linalg.vector_norm(
        missed, dim=-2
    )


# Each takes matrices and right-hand sides. Results that have free signs are multiplied together.
FUNCTIONS = {
    "inv": {
        "inv": lambda a, b: linalg.inv(a),
        "inv_ex": lambda a, b: linalg.inv_ex(a.mT),
        "torch.inverse": lambda a, b: torch.inverse(a),
    },
    "lu_factor": {
        "lu_factor": lambda a, b: _product_of_lu(*linalg.lu_factor(a)),
        "lu_factor_ex": lambda a, b: _product_of_lu(*linalg.lu_factor_ex(a)),
    },
    "lu_solve": {
        "lu_solve": lambda a, b: linalg.lu_solve(a, _no_swaps(a), b),
        "lu_solve, adjoint": lambda a, b: linalg.lu_solve(a, _no_swaps(a), b, adjoint=True),
    },
    "solve": {
        "solve": linalg.solve,
        "solve_ex": lambda a, b: linalg.solve_ex(a, b.mT, left=False),
        "tensorsolve": lambda a, b: linalg.tensorsolve(a, b[:, 0]) if a.ndim == 2 else (),
    },
    "det": {"det": lambda a, b: linalg.det(a), "torch.det": lambda a, b: torch.det(a.mT)},
    "slogdet": {
        "slogdet": lambda a, b: linalg.slogdet(a),
        "torch.slogdet": lambda a, b: torch.slogdet(a.mT),
        "torch.logdet": lambda a, b: torch.logdet(a).real,
    },
    "solve_triangular": {
        "solve_triangular": lambda a, b: linalg.solve_triangular(a, b, upper=False),
        "solve_triangular, upper": lambda a, b: linalg.solve_triangular(a.mT, b, upper=True),
    },
    "cholesky": {
        "cholesky": lambda a, b: linalg.cholesky(a),
        "cholesky_ex": lambda a, b: linalg.cholesky_ex(a, upper=True),
    },
    "cholesky_solve": {"cholesky_solve": lambda a, b: torch.cholesky_solve(b, a.tril())},
    "cholesky_inverse": {"cholesky_inverse": lambda a, b: torch.cholesky_inverse(a.tril())},
    "qr": {
        "qr": lambda a, b: linalg.qr(a),
        "qr, R alone": lambda a, b: linalg.qr(a, "r").R,
        "Q times R": lambda a, b: torch.matmul(*linalg.qr(a, "complete")),
    },
    "lstsq": {"lstsq": lambda a, b: linalg.lstsq(a, b, driver="gels").solution},
    "svd": {
        "svd": lambda a, b: _values_and_product(*linalg.svd(a)),
        "torch.svd": lambda a, b: _of_svd(*torch.svd(a)),
        "svdvals": lambda a, b: linalg.svdvals(a),
        "2-norm": lambda a, b: linalg.matrix_norm(a, 2),
        "nuclear norm": lambda a, b: linalg.matrix_norm(a, "nuc"),
        "pinv": lambda a, b: linalg.pinv(a),
        "matrix_rank": lambda a, b: linalg.matrix_rank(a),
        "cond": lambda a, b: 1 / linalg.cond(a),
    },
    "eigh": {
        "eigh": lambda a, b: _of_eigh(*linalg.eigh(a)),
        "eigvalsh": lambda a, b: linalg.eigvalsh(a, "U"),
        "pinv, Hermitian": lambda a, b: linalg.pinv(a, hermitian=True),
        "matrix_rank, Hermitian": lambda a, b: linalg.matrix_rank(a, hermitian=True),
    },
    "eig": {
        "eig": lambda a, b: _of_eig(a, *linalg.eig(a)),
        "eigvals": lambda a, b: _moments(a, linalg.eigvals(a)),
    },
    "matrix_exp": {
        "matrix_exp": lambda a, b: linalg.matrix_exp(a),
        "torch.matrix_exp": lambda a, b: torch.matrix_exp(a.mT),
    },
}


def sound(op, rows, columns, dtype, batch):
    """Well-conditioned matrices, and right-hand sides."""
    is_hermitian = op in HERMITIAN + OF_A_FACTOR
    made = families.matrices("tiny", columns, dtype, is_hermitian=is_hermitian, rows=rows, count=batch)
    made = made / made.abs().max()
    if op in OF_A_FACTOR:  # as a packed LU, it has a factor in each triangle
        lower = linalg.cholesky(made).contiguous()
        made = lower + lower.tril(-1).mH
    return made, torch.randn(batch, rows, 2, dtype=dtype, generator=torch.Generator().manual_seed(rows))


def spoilt(op, matrix):
    """Names, kinds and matrices."""
    (rows, columns), is_hermitian = matrix.shape, op in HERMITIAN
    precision, last, every = torch.finfo(matrix.dtype), min(rows, columns) - 1, slice(None)

    def with_entry(row, column, value):
        changed = matrix.clone()
        changed[row, column] = value
        if is_hermitian:
            changed[column, row] = value
        return changed

    places = (0, 0), (last, last), (last, 0), (0, last), (every, every)
    is_slow = (
        op in ("svd", "eigh") and max(rows, columns) > 32
    )  # stock then sweeps to its limit, one at a time
    for value in (math.nan, math.inf):
        for place in places[1:2] if is_slow else places:
            yield f"{value} at {place}", NOT_FINITE, with_entry(*place, value)

    yield "zero", SINGULAR, torch.zeros_like(matrix)
    yield "negative zero", SINGULAR, -torch.zeros_like(matrix)
    yield "a zero line", SINGULAR, with_entry(*((every, last) if rows >= columns else (last, every)), 0)
    if op not in OF_A_FACTOR:
        twice = torch.arange(max(rows, columns)).where(torch.arange(max(rows, columns)) != last, 0)
        yield "equal rows and columns", NEARLY_SINGULAR, matrix[twice[:rows]][:, twice[:columns]]
        yield "ones", NEARLY_SINGULAR, torch.ones_like(matrix)

    identity = torch.eye(rows, columns, dtype=matrix.dtype)
    yield "an identity with negative zeros", REGULAR, identity.where(identity != 0, -identity)
    if op not in OF_A_FACTOR:
        yield "a negated exchange", REGULAR, -identity.flip(0 if rows >= columns else 1)
        yield "a negative zero first", REGULAR, with_entry(0, 0, -0.0)
        for name, scale in (("subnormal", precision.tiny / 64), ("huge", precision.max**0.75)):
            yield name, REGULAR, matrix * scale
    decades = 5 if precision.bits == 32 else 13
    of_rows, of_columns = (torch.logspace(0, -decades, k, dtype=matrix.real.dtype) for k in (rows, columns))
    yield "graded, falling", REGULAR, matrix * of_rows[:, None] * of_columns
    yield "graded, rising", REGULAR, matrix * of_rows.flip(0)[:, None] * of_columns.flip(0)
    if not is_hermitian and op not in OF_A_FACTOR:
        yield "graded rows", REGULAR, matrix * of_rows[:, None]
        yield "graded columns", REGULAR, matrix * of_columns
    if op == "eigh":
        # No row is small, yet all but two eigenvalues are. A reduction from the last column keeps them.
        is_last = torch.arange(rows) == last
        small = identity * of_rows[-1] * torch.linspace(1, 2, rows) / 10
        yield "graded like a saddle point", REGULAR, small + (is_last ^ is_last[:, None])
