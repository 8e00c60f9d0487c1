"""The kernels that factor a flawed matrix again in stock's way, compiled for the CPU."""

import math

import pytest
import torch

from autotune.ops.lu import KERNELS
from autotune.ops.running import builds
from tests.ops.inputs import arguments

THREADS, UNTOUCHED = 64, 77
TEAMS = {"thread": 1, "warp": 32, "block": THREADS}

pytestmark = pytest.mark.parametrize(
    ("team", "dtype", "n"), [("thread", "float64", 4), ("warp", "complex64", 19), ("block", "float32", 37)]
)


@pytest.fixture(params=[False, True], ids=["forwards", "backwards"])
def mend(compiled, team, dtype, request):
    def run(matrices, routes_info=0, as_cusolver=False, of_transpose=False):
        library = compiled(builds.for_job(KERNELS / "staging.cu", f"mend_lu_by_{team}", dtype))
        batch, n = matrices.shape[:2]
        lu, inverse = (matrices.new_full(matrices.shape, UNTOUCHED).mT for _ in range(2))
        pivots, info = torch.zeros(batch, n).int(), torch.as_tensor(routes_info).repeat(batch).int()
        argument = builds.STAGING.pack(
            matrices.data_ptr(), *matrices.stride(), n, batch, lu.data_ptr(), inverse.data_ptr(),
            pivots.data_ptr(), 0, info.data_ptr(), 0, as_cusolver, of_transpose,
        )  # fmt: skip
        library.launch(argument, -(-batch * TEAMS[team] // THREADS), THREADS, request.param)
        return inverse, info.tolist(), lu, pivots

    return run


def test_nan_spreads_and_only_an_earlier_zero_pivot_is_reported(mend, dtype, n):
    matrices = arguments("inv", n, 5, dtype)[0]
    matrices[1, 2] = matrices[2, -1, -1] = matrices[3, 0, 0] = matrices[4] = math.nan
    matrices[2, :, 1] = matrices[3, :, -1] = 0
    inverse, info, lu, pivots = mend(matrices, routes_info=3)
    assert info == [3, 0, 2, 0, 0]
    assert (inverse[0] == UNTOUCHED).all() and inverse[1:].isnan().all() and lu[1:].isnan().any((1, 2)).all()
    assert ((pivots[1:] > torch.arange(n)) & (pivots[1:] <= n)).all()


def test_as_cusolver_nan_is_zero(mend, dtype, n):
    matrices = arguments("inv", n, 2, dtype)[0]
    matrices[0, 0, 0] = matrices[1, 2] = math.nan
    inverse, info, lu, pivots = mend(matrices, as_cusolver=True)
    zeroed = matrices[0].nan_to_num(0)
    assert info == [0, n]
    torch.testing.assert_close((lu[0], pivots[0]), tuple(torch.linalg.lu_factor(zeroed)))
    torch.testing.assert_close(inverse[0], zeroed.inverse())


def test_a_huge_matrix_that_gives_no_nan_keeps_the_routes_answer(mend, dtype, n):
    huge = arguments("inv", n, 2, dtype)[0] * (1e300 if dtype == "float64" else 1e31)
    inverse, info, lu, _ = mend(huge)
    assert (info, bool((inverse == UNTOUCHED).all()), bool((lu == UNTOUCHED).any())) == ([0, 0], True, False)


def test_the_info_of_the_transpose(mend, dtype, n):
    matrices = arguments("inv", n, 3, dtype)[0]
    matrices[0, 1] = matrices[1, :, 1] = 0
    inverse, info, _, _ = mend(matrices, routes_info=1, of_transpose=True)
    assert info == torch.linalg.lu_factor_ex(matrices.mT).info.tolist() == [2, n, 0]
    torch.testing.assert_close(inverse[2], matrices[2].inverse())
    assert (mend(matrices[2:], of_transpose=True)[0] == UNTOUCHED).all()
