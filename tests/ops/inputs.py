import torch

from autotune.core.axes import NRHS, UPPER
from autotune.ops import checking
from autotune.ops.registry import OPS


def problem(op, n=9, batch=5, dtype="float32", nrhs=3, upper=False):
    return OPS[op].problem(dtype, n, batch, {NRHS: nrhs, UPPER: upper})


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
