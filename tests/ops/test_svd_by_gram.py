"""The SVD through the Gram matrix, with LAPACK's eigensolver and QR in place of the GPU's."""

import math
from functools import partial

import pytest
import torch

from autotune.core.names import DTYPES
from autotune.errors import LeftToStockError
from autotune.ops.checking import accuracy, reference, small_values, why_wrong
from autotune.ops.registry import OPS
from autotune.ops.running.routes import leave_to_stock_unless_finite
from autotune.ops.svd.routes import by_gram
from tests.kernels import large
from tests.ops.inputs import arguments_for, in_every_setting, rectangular


def eigh(gram, compute_v):
    leave_to_stock_unless_finite(gram.diagonal(0, 1, 2))
    return torch.linalg.eigh(gram)


LAPACK = by_gram.Solvers(eigh, torch.linalg.qr)
svd = partial(by_gram.svd, LAPACK)


def with_values(values, m, dtype):
    generator, n = torch.Generator().manual_seed(m), len(values)
    left, right = (torch.linalg.qr(torch.randn(k, n, generator=generator).double()).Q for k in (m, n))
    return (left * values @ right.T).to(dtype)[None]


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(("m", "n"), [(40, 40), (90, 33), (35, 70)])
def test_the_answer_is_right_in_every_setting(dtype, m, n):
    for problem in in_every_setting(rectangular("svd", m, n, 3, dtype)):
        given = arguments_for(problem)
        assert why_wrong("svd", given, svd(*given)) is None, problem


@pytest.mark.slow
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(("m", "n", "compute_uv"), [(40, 40, True), (34, 80, True), (60, 36, False)])
def test_it_is_as_accurate_as_lapack(dtype, m, n, compute_uv):
    problem = rectangular("svd", m, n, 4, dtype, full_matrices=False, compute_uv=compute_uv)
    for family in (*OPS["svd"].families, "steep"):
        trial = accuracy.Trial(
            problem, family, torch.device("cpu"), *[reference("svd").stock] * 2, few_from_n=1
        )
        assert trial.failure(svd) is None, family


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("decades", [0, 3, 6, 12, 20])
def test_it_takes_any_condition_itself_if_no_rows_or_columns_are_graded(dtype, decades):
    matrices = with_values(torch.logspace(0, -decades, 100, dtype=torch.float64), 150, dtype)
    matrices /= matrices.abs().amax(1, keepdim=True)
    assert large.worst_residual("svd", matrices, [False, True], svd(matrices, False, True)) < 10


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_small_values_of_graded_columns_are_left_to_stock(dtype):
    matrices = with_values(torch.ones(40).double(), 50, dtype) * torch.logspace(0, -9, 40)
    for compute_uv in (False, True):
        with pytest.raises(LeftToStockError):
            svd(matrices, False, compute_uv)


@pytest.mark.parametrize("flaw", [math.nan, math.inf])
def test_input_that_is_not_finite_is_left_to_stock(flaw):
    matrices = torch.ones(2, 40, 40)
    matrices[1, 3, 5] = flaw
    with pytest.raises(LeftToStockError):
        svd(matrices, False, True)


def test_in_double_precision_an_eigensolver_that_is_silently_wrong_is_found():
    def slightly_wrong(gram, compute_v):
        values, vectors = torch.linalg.eigh(gram)
        return values, vectors.float().double()

    matrices = with_values(torch.linspace(1, 2, 40).double(), 40, torch.float64)
    with pytest.raises(LeftToStockError):
        by_gram.svd(by_gram.Solvers(slightly_wrong, torch.linalg.qr), matrices, False, True)


@pytest.mark.parametrize("dtype", [torch.complex64, torch.complex128])
@pytest.mark.parametrize("m", [40, 120])
def test_columns_that_shrink_to_subnormal_numbers_leave_finite_vectors(dtype, m):
    for scale in torch.linspace(0.01, 1, 30):
        matrices = (torch.ones(1, m, 40) * (torch.arange(40) % 4 != 1) * scale).to(dtype)
        assert large.worst_residual("svd", matrices, [False, True], svd(matrices, False, True)) < 10


def test_a_tiny_value_of_a_matrix_that_is_not_graded_keeps_its_digits_without_vectors():
    bidiagonal = (torch.eye(40) + torch.full((39,), 1.7).diag(1))[None]
    exact = small_values.exact_sizes(bidiagonal)[0, 0]
    assert exact < 1e-8
    assert svd(bidiagonal, False, False)[1][0, -1] == pytest.approx(float(exact), rel=1e-4, abs=0)
