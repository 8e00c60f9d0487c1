"""The source of the matrix exponential's kernel, compiled for the CPU."""

import math

import pytest
import torch

from autotune.errors import LeftToStockError
from autotune.ops.checking import accuracy, make_input, reference
from autotune.ops.registry import OPS
from tests.kernels.emulated_device import Emulator
from tests.ops.inputs import arguments_for, problem


@pytest.fixture
def expm(compiled):
    return Emulator(compiled).route("matrix_exp", "fused_block")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("dtype", "n", "batch"),
    [
        ("float32", 2, 300),
        ("float32", 5, 40),
        ("float64", 9, 15),
        ("complex64", 17, 3),
        ("complex128", 64, 1),
    ],
)
def test_the_answer_is_right_in_any_layout(expm, dtype, n, batch):
    (matrices,) = make_input(problem("matrix_exp", n, batch, dtype), torch.device("cpu"), 1)
    for given in (matrices, matrices.mH.contiguous().mH):
        result = expm(given)
        assert result.is_contiguous() and reference("matrix_exp").check(matrices, result) is None


@pytest.mark.slow
@pytest.mark.parametrize(("dtype", "n"), [("float32", 2), ("float32", 6), ("float64", 8), ("complex64", 17)])
def test_it_is_as_accurate_as_stock(expm, dtype, n):
    stock = torch.linalg.matrix_exp
    for family in OPS["matrix_exp"].families:
        trial = accuracy.Trial(problem("matrix_exp", n, 64, dtype), family, torch.device("cpu"), stock, stock)
        assert trial.failure(expm) is None, family


def test_a_gradient_of_65536_keeps_its_digits(expm):
    matrix, incoming = torch.randn(2, 3, 3, generator=torch.Generator().manual_seed(0))
    both = torch.block_diag(matrix.T, matrix.T)
    both[:3, 3:] = 65536 * incoming  # as PyTorch's backward pass calls it
    wide = matrix.double().requires_grad_()
    (exact,) = torch.autograd.grad(torch.linalg.matrix_exp(wide), wide, 65536 * incoming.double())
    assert (expm(both)[:3, 3:] - exact).norm() < 1e-6 * exact.norm()


@pytest.mark.parametrize("flaw", [math.nan, math.inf])
def test_a_norm_that_is_not_finite_spoils_only_its_own_matrix(expm, flaw):
    (matrices,) = arguments_for(problem("matrix_exp", 5, 3))
    sound = expm(matrices)
    matrices[1, 4, 0] = flaw
    spoilt = expm(matrices)
    assert spoilt[1].isnan().all() and spoilt[::2].equal(sound[::2])


def test_a_batch_that_stock_cannot_view_is_left_to_it(expm):
    with pytest.raises(LeftToStockError):
        expm(torch.ones(2, 3, 5, 5).transpose(0, 1))
