import torch

from autotune.core.axes import NRHS, UPPER
from autotune.ops import checking
from autotune.ops.registry import OPS


def problem(op, n=9, batch=5, dtype="float32", nrhs=3, upper=False):
    return OPS[op].problem(dtype, n, batch, {NRHS: nrhs, UPPER: upper})


def rectangular(op, m, n, batch=3, dtype="float32", **others):
    """The other axes are given by name. An op whose matrices are square takes no notice of m."""
    given = {"m": m, "nrhs": 3, **others}
    return OPS[op].problem(dtype, n, batch, {a: given[a.name] for a in OPS[op].axes if a.name in given})


def in_every_setting(problem):
    return [problem.with_values(setting) for setting in OPS[problem.op].settings]


def arguments_for(problem, device="cpu", seed=1):
    return checking.make_input(problem, torch.device(device), seed)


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
