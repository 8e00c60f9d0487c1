"""Each op's call in other array libraries. SciPy stands in where NumPy has no function for a batch."""

import pkgutil
from dataclasses import replace

import numpy as np
import pytest
import scipy.linalg

from autotune.bench import peers, shapes
from autotune.core.problem import Problem
from autotune.ops.peer_calls import PeerCall
from autotune.ops.qr.peers import LSTSQ
from autotune.ops.registry import OPS


def for_a_batch(function):
    def call(*inputs, **options):
        def member(value, at):
            if isinstance(value, tuple):
                return tuple(member(each, at) for each in value)
            return value[at] if isinstance(value, np.ndarray) else value

        batch = len(inputs[-1])
        answers = [function(*member(inputs, at), **options) for at in range(batch)]
        if isinstance(answers[0], tuple):
            return [np.stack(each) for each in zip(*answers, strict=True)]
        return np.stack(answers)

    return call


@pytest.fixture
def requests(monkeypatch):
    function_in = PeerCall.function_in

    def or_from_scipy(op, library):
        name = op.functions["jax"].partition(":")[2] if op is not LSTSQ else "lstsq"
        return function_in(op, library) or for_a_batch(getattr(scipy.linalg, name))

    monkeypatch.setattr(PeerCall, "function_in", or_from_scipy)
    opened = peers._Requests(0)
    opened.open("numpy", 0)
    return opened


def problems_of(op):
    return shapes.drawn_for(op, 8, 0, "cpu")[:8]


@pytest.mark.parametrize("op", OPS)
def test_a_right_answer_is_timed(op, requests):
    assert all(requests.measure(problem) > 0 for problem in problems_of(op))


@pytest.mark.parametrize("op", OPS)
def test_a_wrong_answer_is_refused(op, requests):
    requests._peer = replace(
        requests._peer, fetch=lambda result: result * (2 if result.dtype.kind in "fc" else 1)
    )
    for problem in problems_of(op):
        with pytest.raises(RuntimeError, match="wrong"):
            requests.measure(problem)


@pytest.mark.parametrize("op", OPS)
def test_a_peer_gets_the_shapes_that_pytorch_does(op):
    for problem in problems_of(op):
        matrices, *others = pkgutil.resolve_name(OPS[op].peers).make_inputs(problem)
        sizes = problem.values_by_name
        assert matrices.shape == (problem.batch, sizes.get("m", problem.n), problem.n)
        assert matrices.dtype == problem.dtype
        if "nrhs" in sizes:
            assert others[-1].shape == (*matrices.shape[:2], sizes["nrhs"])


def test_a_library_without_the_function_has_no_time():
    numpy = peers._Requests(0)
    numpy.open("numpy", 0)
    assert numpy.measure(Problem("lu_factor", "float32", 4, 2)) is None
