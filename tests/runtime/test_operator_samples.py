"""PyTorch's own samples for these ops, with each route forced in turn."""

import functools

import pytest
import torch

import autotune
from autotune.core.axes import FORMS
from autotune.core.names import DTYPES, FUSED
from autotune.gpu.tensors import name_of
from autotune.ops import stock
from autotune.ops.checking import as_tuple
from tests.ops.inputs import problem
from tests.runtime.calls import assert_same, free_of_signs
from tests.runtime.tables import each_route, for_spec

pytestmark = pytest.mark.filterwarnings("error::autotune.AutotuneWarning")

MIN_SAMPLES = 2
NAMES = {
    "inv": ("linalg.inv", "linalg.inv_ex"),
    "lu_factor": ("linalg.lu_factor", "linalg.lu_factor_ex"),
    "lu_solve": ("linalg.lu_solve", "lu_solve"),
    "solve": ("linalg.solve", "linalg.solve_ex"),
    "solve_triangular": ("linalg.solve_triangular",),
    "det": ("linalg.det",),
    "slogdet": ("linalg.slogdet", "logdet"),
    "cholesky": ("linalg.cholesky", "linalg.cholesky_ex"),
    "cholesky_solve": ("cholesky_solve",),
    "cholesky_inverse": ("cholesky_inverse",),
    "matrix_exp": ("matrix_exp",),
}


ORTHOGONAL_NAMES = {
    "qr": ("linalg.qr",),
    "lstsq": ("linalg.lstsq",),
    "svd": ("linalg.svd", "svd", "linalg.svdvals", "linalg.pinv", "linalg.matrix_rank", "linalg.cond"),
    "eigh": ("linalg.eigh", "linalg.eigvalsh"),
    "eig": ("linalg.eig", "linalg.eigvals"),
}


def as_a_program_gets_it(build, spec, problem):
    """The samples are small, so the limits that only keep a route to where it pays are lifted."""
    route, device = spec.name, spec.device
    if route == "cusolver_batched" and problem not in spec.limits:
        return "it cannot"
    if spec.library == FUSED and problem.n > spec.limits_for(problem.dtype).n.high:
        return "it cannot"
    return build.answers_otherwise(spec, problem) if problem.op == "lu_factor" and device == "cuda" else None


def is_for_the_route(spec, info, sample):
    """By the sample's own shapes and arguments, and not by what the router makes of them."""
    given = [value for value in (sample.input, *sample.args) if isinstance(value, torch.Tensor)]
    matrices = [tensor for tensor in given if tensor.dtype != torch.int32]
    # The older torch.lu_solve takes its right-hand sides first, as cholesky_solve does.
    square, *rhs = matrices[::-1] if info.name in ("lu_solve", "cholesky_solve") else matrices
    forms = (sample.kwargs.get(form.name, form.default) != form.default for form in FORMS)
    is_served = sample.kwargs.get("pivot", True) and (spec.takes_every_form or not any(forms))
    if not is_served or square.shape[-1] != square.shape[-2]:
        return False
    if not all(tensor.numel() for tensor in given):
        return False
    batch = torch.broadcast_shapes(*(tensor.shape[:-2] for tensor in matrices)).numel()
    shape = problem(spec.op, square.shape[-1], batch, name_of(square.dtype), rhs[0].shape[-1] if rhs else 1)
    return as_a_program_gets_it(stock.installed(), spec, shape) is None


def result_and_gradients(info, sample):
    given = (sample.input, *sample.args)
    results = as_tuple(info(*given, **sample.kwargs))
    leaves = [value for value in given if isinstance(value, torch.Tensor) and value.requires_grad]
    last = [result for result in results if result.requires_grad][-1]
    weights = torch.arange(last.numel(), device=last.device).view(last.shape).sin()
    return results, torch.autograd.grad(last, leaves, weights.to(last.dtype), materialize_grads=True)


@pytest.mark.slow
@each_route(lambda spec: spec.op in NAMES)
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
    due = [is_for_the_route(spec, *each) for each in samples]
    with autotune.enable(for_spec(spec), force=True, signs="any"):
        for each, (results, gradients), is_due in zip(samples, expected, due, strict=True):
            before = outcomes()[spec.name]
            got = result_and_gradients(*each)
            assert outcomes()[spec.name] > before or not is_due, (each[1], outcomes())
            assert_same(got[0], results, loosely=10, check_stride=True, equal_nan=True)
            assert_same(got[1], gradients, loosely=10, equal_nan=True)
    assert len(infos) == len(NAMES[spec.op])
    assert sum(due) >= MIN_SAMPLES


def past_a_thread(build, spec, problem):
    """The samples are small, so the limits that only keep a route to where it pays are lifted."""
    return "it cannot" if spec.name == "fused_thread" and problem not in spec.limits else None


def comparable(info, sample, first):
    """A sample knows a form of its result that is free of signs."""
    results = info.gradcheck_wrapper(info.op, first, *sample.args, **sample.kwargs)
    if info.name in ORTHOGONAL_NAMES["eig"]:  # but not one that is free of the order
        pair = free_of_signs("eig", results) if info.name == "linalg.eig" else [results.square().sum(-1)]
        return tuple(each for each in pair if each.numel())
    return tuple(each for each in as_tuple(sample.output_process_fn_grad(results)) if each.numel())


@pytest.mark.slow
@each_route(lambda spec: spec.op in ORTHOGONAL_NAMES)
@pytest.mark.parametrize("dtype", DTYPES)
def test_orthogonal_results_are_stocks_and_pass_the_gradient_checks(spec, dtype, outcomes, monkeypatch):
    from torch.testing._internal.common_methods_invocations import op_db

    monkeypatch.setattr(stock.Stock, "why_ineligible", past_a_thread)
    torch.manual_seed(0)
    for info in (info for info in op_db if info.name in ORTHOGONAL_NAMES[spec.op]):
        is_checked = (
            dtype in ("float64", "complex128")
            and info.supports_autograd
            and info.variant_test_name != "singular"
        )
        for sample in info.sample_inputs(spec.device, getattr(torch, dtype), requires_grad=is_checked):
            if sample.kwargs.get("driver", "gels") != "gels":
                continue
            function = functools.partial(comparable, info, sample)
            expected = function(sample.input)
            with autotune.enable(for_spec(spec), force=True, signs="any"):
                assert_same(function(sample.input), expected, loosely=30)
                if is_checked and expected and sample.input.numel() and expected[0].requires_grad:
                    torch.autograd.gradcheck(function, [sample.input], fast_mode=True, check_forward_ad=True)
    assert outcomes()[spec.name] >= MIN_SAMPLES
