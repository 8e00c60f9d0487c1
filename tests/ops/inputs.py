import itertools

import torch

from autotune.core.axes import LEFT, M
from autotune.ops import checking
from autotune.ops.registry import OPS


def problem(op, n=9, batch=5, dtype="float32", nrhs=3, upper=False):
    """For an op that has no `upper`, it picks another setting."""
    other = {"mode": "complete", "UPLO": "U"} if upper else {"full_matrices": False}
    return rectangular(op, n, n, batch, dtype, nrhs=nrhs, upper=upper, **other)


def within(spec, problem):
    """The nearest problem that the route takes. Its rows do not follow n, as they do in `Box.nearest`."""
    limits = spec.limits_for(problem.dtype)
    rows = {M: limits.span(M).nearest(problem.get(M))} if problem.get(M) else {}
    return limits.nearest(problem).with_values(rows)


def rectangular(op, m, n, batch=3, dtype="float32", **others):
    """The other axes are given by name. An op whose matrices are square takes no notice of m."""
    given = {"m": m, "nrhs": 3, **others}
    return OPS[op].problem(dtype, n, batch, {a: given[a.name] for a in OPS[op].axes if a.name in given})


def in_every_setting(problem):
    return [problem.with_values(setting) for setting in OPS[problem.op].settings]


def arguments_for(problem, device="cpu", seed=1):
    made = checking.make_input(problem, torch.device(device), seed)
    if problem.op == "qr":  # Q can be compared with stock's only if it is well-conditioned
        diagonal = made[0].diagonal(0, 1, 2)
        diagonal += 3 * diagonal.sgn() * max(1, problem.get(M) / problem.n, problem.n / problem.get(M)) ** 0.5
    if problem.op == "svd":  # a route may hand over a matrix whose few columns differ widely in scale
        made[0].div_(made[0].abs().amax(1 if problem.get(M) >= problem.n else 2, keepdim=True))
    if problem.op == "eig":  # eigenvalues that lie apart, half of them complex, have well-determined vectors
        steps = torch.arange(problem.n, device=device)
        coupling = (4 * (steps[:-1] % 4 == 0)).diag(1)
        made[0].add_((3 * steps).diag() + coupling - coupling.T).div_(3 * problem.n)
    if problem.op == "matrix_exp":  # so that each entry can be compared by itself
        made[0].div_(10)
    return made


def in_every_form(problem, given):
    """A route's arguments for each combination of the op's forms, the default first."""
    op = OPS[problem.op]
    yield list(given)
    for forms in itertools.product(*(form.values for form in op.forms)):
        named = dict(zip(op.forms, forms, strict=True))
        if any(form.default != value for form, value in named.items()):
            turned = not named[LEFT]
            yield [
                *(x.mT.contiguous() if at == op.rhs_at and turned else x for at, x in enumerate(given)),
                *forms,
            ]


def arguments(op, *shape, **named):
    return arguments_for(problem(op, *shape, **named))


def gaussian_kernel(n=128):
    """A batch of one, with a condition number near 10^12."""
    points = torch.linspace(0, 1, n, dtype=torch.float64)
    return torch.exp(-8 * (points[:, None] - points).square())[None] + 1e-10 * torch.eye(n).double()


def largest_residuals(matrices, inverse):
    """Of AX − I and of XA − I."""
    identity = torch.eye(matrices.shape[-1], device=matrices.device)
    return (torch.stack([matrices @ inverse, inverse @ matrices]) - identity).abs().amax((1, 2, 3))
