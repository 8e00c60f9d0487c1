"""Calls that a route may take, and how their answers are compared."""

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from autotune.core.axes import M, N
from autotune.ops import stock
from autotune.ops.checking import as_tuple, reference
from autotune.ops.registry import OPS
from tests import card
from tests.ops.inputs import arguments_for, problem, within

PUBLIC_CALLS = {op: reference(op).stock for op in OPS}  # looked up here, where torch.compile does not trace
SHAPES = [(5, 6), (3, 6), (24, 18), (130, 6)]


class Passing(TorchDispatchMode):
    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        return function(*args, **kwargs or {})


def problems(spec, shapes=SHAPES, dtype="float32", upper=False):
    nrhs = 1 if spec.name == "cusolver_batched" else 3
    every = (problem(spec.op, n, batch, dtype, nrhs, upper) for n, batch in shapes)
    if M in OPS[spec.op].axes:  # some of its routes take no square matrix
        every = dict.fromkeys(p.with_values({M: within(spec, p).get(M), N: within(spec, p).n}) for p in every)
    elif spec.limits.n.low > SHAPES[-1][0] and shapes is SHAPES:
        every = [within(spec, problem(spec.op, *SHAPES[-1], dtype, nrhs, upper))]
    return [p for p in every if not stock.installed().why_ineligible(spec, p) and card.fits(spec, p)]


def arguments(spec, dtype="float32", seed=1):
    found = problems(spec, dtype=dtype)
    if not found:
        pytest.skip("a program never gets this route")
    return list(arguments_for(found[0], spec.device, seed))


def free_of_signs(op, results):
    """In place of the vectors, a smooth function of the matrix that is made of them."""
    if op == "svd":
        left, values, right = results
        count = values.shape[-1]
        right = right + 0  # PyTorch's forward mode can take no view of a conjugated Vh
        return left[..., :count] * values.tanh()[..., None, :] @ right[..., :count, :], values
    if op == "eigh":
        values, vectors = results
        return vectors * values.tanh()[..., None, :] @ vectors.mH, values
    if op == "eig":
        values, vectors = results
        return vectors * values[..., None, :] @ vectors.mH, values.square().sum(-1)
    return results


def call(spec, given):
    results = as_tuple(PUBLIC_CALLS[spec.op](*given))
    if spec.op == "slogdet":  # the result that has a gradient comes first
        return results[1], results[0], *results[2:]
    if spec.op not in ("svd", "eigh", "eig"):
        return results
    with torch.autocast(spec.device, enabled=False):
        return free_of_signs(spec.op, results)


def changed(given, change):
    return [change(value) if isinstance(value, torch.Tensor) else value for value in given]


def assert_same(got, expected, loosely=1, **options):
    for one, other in zip(as_tuple(got), as_tuple(expected), strict=True):
        digits = {torch.float32: 1e-4, torch.complex64: 1e-4, torch.int32: 0, torch.int64: 0}.get(
            other.dtype, 1e-11
        )
        tolerance = digits * loosely
        torch.testing.assert_close(one, other, atol=tolerance, rtol=tolerance, **options)
