"""Which matrices a library's batched eigensolver or SVD must hand to stock."""

import numpy as np
import pytest
import torch

from autotune.ops.eigh.routes import cusolver
from autotune.ops.running import grading
from tests.kernels import large

SOUND = torch.tensor([[5.0, 2, 3], [2, 4, -2], [3, -2, 6]])
UNITS = torch.tensor([1, 1e-3, 1e-6])


@pytest.mark.parametrize(
    ("matrix", "is_handed_over"),
    [
        (SOUND, False),
        (SOUND * 1e-30, False),
        (torch.ones(3, 3), False),  # its small values are not determined by its entries
        (SOUND * torch.tensor([1, 1, 0]), False),
        (torch.tensor([[1e-9, 0], [3, 1], [1, -3]]), False),  # a small row, but no small value
        (torch.tensor([[1e-9, 0], [1, 1], [1, 1.001]]), False),  # a small value, but not from that row
        (SOUND * UNITS, True),
        (SOUND * UNITS[:, None], True),
        (SOUND * UNITS * UNITS[:, None], True),
    ],
)
def test_only_a_small_value_of_a_badly_scaled_matrix_is_at_risk(matrix, is_handed_over):
    batch = torch.stack([matrix, torch.eye(*matrix.shape)])
    scales = batch.abs().amax(1), batch.abs().amax(2)
    assert grading.may_lose_small_values(torch.linalg.svdvals(batch), *scales) == is_handed_over


@pytest.mark.parametrize(("scale", "is_subnormal"), [(0, False), (1e-40, True), (1e-37, False)])
def test_a_matrix_is_subnormal_if_its_largest_entry_is(scale, is_subnormal):
    assert grading.is_any_subnormal(torch.stack([UNITS, scale * UNITS])) == is_subnormal


@pytest.mark.parametrize(("on_diagonal", "is_handed_over"), [(1e-6, True), (1.0, False)])
def test_a_saddle_point_is_handed_over_if_it_has_a_small_eigenvalue(on_diagonal, is_handed_over):
    batch = torch.stack([1 - torch.eye(40), torch.ones(40, 40), large.saddle_point(40, on_diagonal)])
    assert cusolver._is_badly_scaled(batch, False, torch.linalg.eigvalsh(batch)) == is_handed_over


def test_a_program_that_has_numpy_raise_on_overflow_gets_no_error():
    extreme = torch.tensor([[3e38, 3e38, 0], [1e-44, 1e-44, 1e-44]])
    with np.errstate(all="raise"):
        assert not grading.may_lose_small_values(extreme, extreme)
        assert not grading.is_any_saddle_point(extreme, extreme, extreme)
