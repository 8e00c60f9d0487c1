"""Hard input for the routes that take one large matrix."""

import torch

from autotune.ops.checking import precise, reference


def _random_basis(n, generator):
    return torch.linalg.qr(torch.randn(n, n, dtype=torch.float64, generator=generator)).Q


def _tridiagonal(diagonal, beside):
    return diagonal.diag() + beside.diag(1) + beside.diag(-1)


def saddle_point(n, on_diagonal):
    """No row is small. All but two eigenvalues are as small as the diagonal."""
    is_last = torch.arange(n) == n - 1
    return (is_last ^ is_last[:, None]) + on_diagonal * torch.linspace(1, 2, n).diag()


def symmetric(n):
    """By name, in float64."""
    generator, steps = torch.Generator().manual_seed(n), torch.arange(n, dtype=torch.float64)
    basis = _random_basis(n, generator)
    gradient = torch.randn(n, max(2, n // 16), dtype=torch.float64, generator=generator)
    gradient *= torch.randn(n, 1, dtype=torch.float64, generator=generator).exp()
    block = torch.corrcoef(
        gradient[: n // 4]
    )  # with rows of one scale, since a sparse graded matrix is stock's
    ones = torch.ones(n - 1, dtype=torch.float64)
    return {
        "a Shampoo factor of low rank": gradient @ gradient.T + 1e-12 * torch.eye(n),
        "exact ties": torch.block_diag(block, block, block, torch.eye(n - 3 * len(block))),
        "an identity and a term of rank one": torch.eye(n) + gradient[:, :1] @ gradient[:, :1].T,
        "two tight clusters": basis * (1 + steps % 2 + 1e-7 * steps / n) @ basis.T,
        "glued Wilkinson matrices": _tridiagonal(
            (steps % 21 - 10).abs(), ones.where(steps[1:] % 21 > 0, 1e-7)
        ),
        "a zero diagonal": _tridiagonal(0 * steps, ones),
        "an exchange": torch.eye(n, dtype=torch.float64).flip(0),
        "ones": torch.ones(n, n, dtype=torch.float64),
        "diagonal": (steps * 7 % 5 - 2).diag(),
        "zero rows": (basis * steps @ basis.T) * (steps % 3 > 0) * (steps % 3 > 0)[:, None],
        "tiny": basis * steps @ basis.T * 1e-30,
        "huge": basis * steps @ basis.T * 1e30,
    }


def awkward_for_qr(m, n):
    """On these, a tree of factorisations or a Cholesky QR gets a sign wrong or breaks down."""
    noise = torch.randn(m, n, dtype=torch.float64, generator=torch.Generator().manual_seed(m))
    identity, rows = torch.eye(m, n, dtype=torch.float64), torch.arange(m)[:, None]
    return {
        "the identity": identity,
        "a negated identity": -identity,
        "triangular": noise.triu(),
        "zero": 0 * noise,
        "zero rows": noise * (rows % 5 != 1) if m > 2 * n else noise,
        "zero columns at the end": noise * (torch.arange(n) < n - 3),
        "columns of every scale": noise * torch.logspace(-30, 30, n, dtype=torch.float64),
        "a remainder whose squares underflow": torch.block_diag(identity[:1, :1], noise[1:, 1:] * 1e-28)
        + (rows == 0),
        "tiny entries below the diagonal": identity + 1e-30 * noise,
    }


def worst_residual(op, matrices, options, answer):
    """In units of n·ε. The promise allows 10."""
    found = reference(op).residuals(matrices, matrices, *options, *answer)
    shorter, longer = sorted(matrices.shape[-2:])
    worst = max(float(each.nan_to_num(torch.inf).max()) for each in found.values())
    return worst / (max(shorter, longer**0.5) * torch.finfo(matrices.dtype).eps)


def assert_lapacks_factors(call, matrix, name):
    basis, triangle = call(matrix[None], "reduced")
    assert worst_residual("qr", matrix[None], ["reduced"], (basis, triangle)) < 10, name
    exact = torch.linalg.qr(precise.widened(matrix.cpu()))
    assert (basis[0].cpu() - exact.Q).abs().max() < 1e-2, name
    assert (
        triangle[0].diagonal().real.sign().cpu().equal(exact.R.diagonal().real.sign().to(matrix.real.dtype))
    ), name
