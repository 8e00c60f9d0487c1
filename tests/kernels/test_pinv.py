"""The kernel that makes the pseudo-inverse from an SVD, on the emulator and inside a program on a GPU."""

import math

import pytest
import torch

import autotune
from autotune.core.names import DTYPES
from autotune.errors import WrongRouteError
from autotune.ops.svd.routes import pinv
from tests.kernels.emulated_device import Emulator
from tests.runtime.calls import assert_same

SHAPES = [(1, 1), (5, 3), (70, 2, 7), (2, 3, 9, 9)]


def of_low_rank(shape, dtype, device="cpu"):
    matrices = torch.randn(shape, dtype=getattr(torch, dtype), generator=torch.Generator().manual_seed(0))
    matrices[..., -1] = matrices[..., 0]
    return matrices.to(device)


def number(value):
    return torch.tensor(value, dtype=torch.float64)


@pytest.mark.parametrize("dtype", ["float32", "complex128"])
def test_the_answer_is_stocks_under_any_tolerances(compiled, dtype):
    call = pinv.on(Emulator(compiled), of_low_rank((1, 1), dtype))
    for shape in SHAPES:
        for atol, rtol in ((0, 1e-3), (1, 0), (0.5, 0.4), (math.nan, 0)):
            matrices = of_low_rank(shape, dtype)
            expected = torch.linalg.pinv(matrices, atol=number(atol), rtol=number(rtol))
            assert_same(call(matrices, atol=number(atol), rtol=number(rtol)), expected, check_stride=True)


@pytest.mark.parametrize("dtype", DTYPES)
def test_the_default_tolerance_is_stocks(compiled, dtype):
    eps = torch.finfo(getattr(torch, dtype)).eps
    matrices = torch.eye(7, 3, dtype=getattr(torch, dtype)) * torch.tensor([1, 7.5 * eps, 6.5 * eps])
    got = pinv.on(Emulator(compiled), matrices)(matrices)
    assert_same(got, torch.linalg.pinv(matrices))
    assert got.count_nonzero() == 2


def test_other_calls_are_left_to_stock(compiled):
    call, usual = pinv.on(Emulator(compiled), torch.eye(3)), {"atol": number(0), "rtol": number(0)}
    for others in (
        {"hermitian": True},
        {"atol": None},
        {"rtol": number([0, 0])},
        {"rtol": torch.tensor(0.0)},
    ):
        assert call(torch.eye(3), **usual | others) is None
    for matrices in (torch.ones(3), torch.ones(0, 3, 3), torch.ones(300, 300)):
        assert call(matrices, **usual) is None


def test_a_kernel_that_is_wrong_is_found_when_it_loads(compiled, monkeypatch):
    monkeypatch.setattr(Emulator, "launcher", lambda *_: lambda *_: None)
    with pytest.raises(WrongRouteError):
        pinv.on(Emulator(compiled), torch.eye(3))


@pytest.mark.gpu
@pytest.mark.filterwarnings("error::autotune.AutotuneWarning")
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("signs", ["stock", "any"])
def test_a_program_gets_stocks_answer_gradient_and_error(dtype, signs):
    from autotune.gpu.trace import kernel_trace

    def outcomes():
        leaves = [of_low_rank(shape, dtype, "cuda").requires_grad_() for shape in SHAPES]
        answers = [torch.linalg.pinv(each, rtol=0.01) for each in leaves]
        try:
            flawed = torch.linalg.pinv(leaves[1] * math.nan).isnan().int()
        except torch.linalg.LinAlgError:  # which depends on the shape and on the release
            flawed = torch.tensor(-1)
        return flawed, *answers, *torch.autograd.grad(sum(each.abs().sum() for each in answers), leaves)

    with autotune.enable("portable", learn=False, signs=signs):
        got, matrices = outcomes(), of_low_rank((9, 4, 4), dtype, "cuda")
        with kernel_trace() as (end_section, sections):
            torch.linalg.pinv(matrices)
            end_section()
    assert "autotune_pinv" in sections[0]
    assert_same(got, outcomes(), loosely=100, check_stride=True)
