import torch

from autotune import catalog, ops


def problem(op, n=9, batch=5, dtype="float32", nrhs=3, upper=False):
    return catalog.OPS[op].problem(dtype, n, batch, nrhs, upper)


def arguments_for(problem, device="cpu", seed=1):
    return ops.as_tuple(ops.module(problem.op).make_input(problem, torch.device(device), seed))


def arguments(op, *shape, **named):
    return arguments_for(problem(op, *shape, **named))
