import torch

from autotune import catalog, ops
from autotune.problem import Problem


def problem(op, n=9, batch=5, dtype="float32", nrhs=3, upper=False):
    spec = catalog.OPS[op]
    return Problem(op, dtype, n, batch, nrhs if spec.has_nrhs else None, upper if spec.has_upper else None)


def arguments_for(problem, device="cpu", seed=1):
    return ops.as_tuple(ops.module(problem.op).make_input(problem, torch.device(device), seed))


def arguments(op, *shape, **named):
    return arguments_for(problem(op, *shape, **named))
