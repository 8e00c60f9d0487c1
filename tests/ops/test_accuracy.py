"""Every route of every op, on ill-conditioned matrices."""

import functools
from dataclasses import replace
from fractions import Fraction
from itertools import product

import pytest
import torch

from autotune.core.axes import M
from autotune.core.names import DTYPES
from autotune.ops.checking import accuracy, families, precise, reference
from autotune.ops.declaration import BADLY_SCALED, ILL_CONDITIONED, longer_side
from autotune.ops.loops import LARGEST_BATCHED
from autotune.ops.registry import OPS
from autotune.ops.running import routes
from tests.ops.inputs import gaussian_kernel, largest_residuals, problem, within
from tests.runtime.tables import EVERY_DIRECT, each_route
from tests.threads import side_by_side

SIZES = {"cpu": (7, 24), "cuda": (3, 6, 32, 100, 130)}
TALL_AND_WIDE = {"cpu": ((9, 4), (3, 7)), "cuda": ((60, 3), (100, 12), (4, 40))}


@functools.lru_cache(maxsize=256)  # the routes of an op share stock's answers
def trial(shape, family, device="cpu"):
    """Small values take five calls of stock's SVD for each matrix. Where that loops, few matrices must do."""
    stock, few_from_n = reference(shape.op).stock, accuracy.FEW_FROM_N
    if shape.op == "svd" and family in BADLY_SCALED and longer_side(shape) > LARGEST_BATCHED:
        shape, few_from_n = replace(shape, batch=accuracy.FEW_MATRICES), 1
    return accuracy.Trial(shape, family, torch.device(device), stock, stock, few_from_n)


# The least problems of those are too large. One is stock's routine, and the other has a test of its own.
@each_route(lambda spec: spec.name not in ("cublas_in_parts", "blocked_product"), among=EVERY_DIRECT)
@pytest.mark.parametrize("dtype", DTYPES)
def test_a_route_is_as_accurate_as_stock(spec, dtype, request):
    if spec.label in ("cublas_batched for lu_factor", "cublas_getri") and dtype.startswith("complex"):
        why = "cuBLAS's complex LU fails on tiny entries"
        request.applymarker(pytest.mark.xfail(reason=why, raises=AssertionError, strict=True))
    call = routes.load(spec).call
    shapes = [problem(spec.op, n, 64, dtype, upper=n < 30) for n in SIZES[spec.device] if n in spec.limits.n]
    values_alone = (shape.with_values(each.setting) for shape in shapes for each in OPS[spec.op].functions)
    taken = list(filter(spec.takes, map(spec.limits.nearest, shapes))) or [*filter(spec.takes, values_alone)]
    if M in OPS[spec.op].axes:
        stretched = (
            problem(spec.op, n, 64, dtype).with_values({M: m}) for m, n in TALL_AND_WIDE[spec.device]
        )
        taken += dict.fromkeys(within(spec, shape) for shape in stretched)
    assert taken
    every = [*product(dict.fromkeys(taken), OPS[spec.op].families)]
    failures = side_by_side(lambda each: trial(*each, spec.device).failure(call), every, spec.op, spec.device)
    assert not [(*each, failure) for each, failure in zip(every, failures, strict=True) if failure]


@each_route(lambda spec: spec.op == "cholesky_inverse" and 128 in spec.limits.n)
@pytest.mark.parametrize("upper", [False, True])
def test_the_inverse_of_a_gaussian_process_kernel(spec, upper):
    kernel = gaussian_kernel().to(spec.device)
    factor = torch.linalg.cholesky(kernel, upper=upper)
    references = (factor.cholesky_inverse(upper), factor.cpu().cholesky_inverse(upper).to(spec.device))
    allowed = 4 * torch.maximum(*(largest_residuals(kernel, inverse) for inverse in references))
    got = largest_residuals(kernel, routes.load(spec).call(factor, upper))
    assert (got <= allowed).all()


def from_the_wrong_side(factor, upper):
    lower = factor.mH if upper else factor
    half = torch.linalg.solve_triangular(lower, precise.identity_like(lower), upper=False)
    return (half.mH @ half).mT.contiguous().mT


def test_the_trial_sees_an_inverse_that_is_right_only_on_easy_matrices():
    failure = trial(problem("cholesky_inverse", 32, 64, "float64"), "kernel").failure(from_the_wrong_side)
    assert "AX − I" in failure


@pytest.mark.parametrize("op", OPS)
@pytest.mark.parametrize("spoil", [lambda x: x.bfloat16().float(), lambda x: x * torch.nan])
def test_the_trial_sees_the_last_matrix_of_every_op(op, spoil):
    def spoilt(*given):
        answer = reference(op).stock(*given)
        first = answer[op == "slogdet"] if isinstance(answer, tuple) else answer  # a real sign is exact
        first = first.real
        first[-1] = spoil(first[-1])
        return answer

    own = trial(problem(op, 8, 5), "graded" if "graded" in OPS[op].families else "skew")
    assert max(own.ratios(reference(op).stock).values()) <= 1 / 4 < 1 < max(own.ratios(spoilt).values())


@pytest.mark.parametrize("family", ILL_CONDITIONED)
@pytest.mark.parametrize("dtype", [torch.float32, torch.complex128])
def test_a_family_is_ill_conditioned_and_positive_definite(family, dtype):
    matrices = families.matrices(family, 32, dtype, is_hermitian=True)
    assert len(matrices.real.unique(dim=0)) == 64
    assert not torch.linalg.cholesky_ex(matrices).info.any()
    assert torch.linalg.cond(precise.widened(matrices)).min() > 1e-3 / torch.finfo(dtype).eps


def test_a_float64_residual_is_not_its_own_rounding():
    matrix = families.matrices("graded", 8, torch.float64, is_hermitian=False)[0]
    inverse = matrix.inverse()
    exact = sum(
        Fraction(a) * Fraction(b) for a, b in zip(matrix[0].tolist(), inverse[:, 1].tolist(), strict=True)
    )
    assert float(precise.difference(matrix, inverse, 0)[0, 1]) == pytest.approx(float(exact), rel=1e-4)
