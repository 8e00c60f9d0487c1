"""PyTorch's own samples for these ops, with each route forced in turn."""

import pytest
import torch

import autotune
from autotune.core.names import DTYPES, FUSED
from autotune.ops import stock
from autotune.ops.checking import as_tuple
from tests.runtime.calls import assert_same
from tests.runtime.tables import each_route, for_spec

pytestmark = pytest.mark.filterwarnings("error::autotune.AutotuneWarning")

NAMES = {
    "inv": ("linalg.inv", "linalg.inv_ex"),
    "lu_factor": ("linalg.lu_factor", "linalg.lu_factor_ex"),
    "lu_solve": ("linalg.lu_solve", "lu_solve"),
    "cholesky": ("linalg.cholesky", "linalg.cholesky_ex"),
    "cholesky_solve": ("cholesky_solve",),
    "cholesky_inverse": ("cholesky_inverse",),
}


def as_a_program_gets_it(build, spec, problem):
    """The samples are small, so the limits that only keep a route to where it pays are lifted."""
    route, device = spec.name, spec.device
    if route == "cusolver_batched" and problem not in spec.limits:
        return "it cannot"
    if route == "cublas_matinv" and problem.n > 32:  # below, only ill-conditioned input rules it out
        return "it cannot"
    if spec.library == FUSED and problem.n > spec.limits_for(problem.dtype).n.high:
        return "it cannot"
    return build.answers_otherwise(spec, problem) if problem.op == "lu_factor" and device == "cuda" else None


def result_and_gradients(info, sample):
    given = (sample.input, *sample.args)
    results = as_tuple(info(*given, **sample.kwargs))
    leaves = [value for value in given if isinstance(value, torch.Tensor) and value.requires_grad]
    weights = torch.arange(results[0].numel(), device=results[0].device).view(results[0].shape).sin()
    return results, torch.autograd.grad(results[0], leaves, weights.to(results[0].dtype))


@each_route()
@pytest.mark.parametrize("dtype", DTYPES)
def test_results_and_gradients_are_stocks(spec, dtype, outcomes, monkeypatch):
    from torch.testing._internal.common_methods_invocations import op_db

    monkeypatch.setattr(stock.Stock, "why_ineligible", as_a_program_gets_it)
    infos = [info for info in op_db if info.name in NAMES[spec.op]]
    samples = [
        (info, sample)
        for info in infos
        for sample in info.sample_inputs(spec.device, getattr(torch, dtype), requires_grad=True)
    ]
    if (spec.op, spec.name) == ("cholesky_solve", "cusolver_batched"):  # it takes one right-hand side
        for _, sample in samples:
            sample.input = sample.input[..., :1].detach().requires_grad_()
    expected = [result_and_gradients(*each) for each in samples]
    with autotune.enable(for_spec(spec), force=True):
        for each, (results, gradients) in zip(samples, expected, strict=True):
            got = result_and_gradients(*each)
            assert_same(got[0], results, loosely=10, check_stride=True)
            assert_same(got[1], gradients, loosely=10)
    assert len(infos) == len(NAMES[spec.op])
    assert outcomes()[spec.name] >= 1
