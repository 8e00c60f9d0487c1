import pytest
import torch

from autotune import ops, routes
from autotune.ops import catalog, inv
from autotune.routes.pytorch import FUNCTIONS
from tests.routes.inputs import arguments


def matrices():
    return arguments("inv")[0]


def test_inputs_cannot_be_factored_without_pivoting():
    given = matrices()
    assert (given[:, 0, 0] == 0).all()
    assert (torch.linalg.lu_factor(given)[1][:, 0] != 1).all()


@pytest.mark.parametrize("op", ["inv", "lu_factor", "lu_solve"])
def test_pivots_reach_as_far_as_on_dense_random_matrices(op):
    given = arguments(op, n=64, batch=200)
    pivots = given[1] if op == "lu_solve" else torch.linalg.lu_factor(given[0])[1]
    dense = torch.linalg.lu_factor(torch.randn(200, 64, 64, generator=torch.Generator().manual_seed(0)))[1]
    assert pivots.float().mean() == pytest.approx(dense.float().mean(), abs=0.5)


@pytest.mark.parametrize("spec", [s for s in catalog.ROUTES if s.device == "cpu"], ids=lambda s: s.label)
@pytest.mark.parametrize("dtype", catalog.DTYPES)
@pytest.mark.parametrize(
    ("n", "nrhs", "upper"), [(1, 1, False), (2, 7, True), (65, 1, True), (33, 33, False)]
)
def test_a_route_passes_the_check(spec, dtype, n, nrhs, upper):
    given = arguments(spec.op, n, 5, dtype, nrhs, upper)
    answer = routes.load(spec, routes.Setup()).call(*given)
    assert ops.module(spec.op).check(*given, *ops.as_tuple(answer)) is None


@pytest.mark.parametrize("op", ["cholesky", "cholesky_solve", "cholesky_inverse"])
@pytest.mark.parametrize("upper", [False, True])
def test_the_check_sees_the_wrong_triangle(op, upper):
    given = arguments(op, upper=upper)
    answer = FUNCTIONS[op](*given[:-1], not upper)
    assert ops.module(op).check(*given, *ops.as_tuple(answer))


@pytest.mark.parametrize(("pivot", "fault"), [(1, "the first at index 4"), (10, "outside its matrix")])
def test_the_check_sees_a_wrong_pivot(pivot, fault):
    (given,) = arguments("lu_factor")
    lu, pivots, info = torch.linalg.lu_factor_ex(given)
    pivots[-1, 0] = pivot
    assert fault in ops.module("lu_factor").check(given, lu, pivots, info)


@pytest.mark.parametrize("op", ["lu_factor", "cholesky"])
def test_awkward_inputs_fail_in_the_last_matrix_alone(op):
    for spoilt in ops.module(op).awkward_inputs(*arguments(op)).values():
        assert FUNCTIONS[op](*ops.as_tuple(spoilt))[-1].bool().tolist() == [False] * 4 + [True]


@pytest.mark.parametrize(
    "spoil", [lambda x: x.mul_(1.001), lambda x: x.fill_(float("nan")), lambda x: x.zero_()]
)
@pytest.mark.parametrize("op", catalog.OPS)
def test_the_check_sees_the_last_matrix(op, spoil):
    given = arguments(op)
    answer = ops.as_tuple(FUNCTIONS[op](*given))
    spoil(answer[0][-1])
    fault = ops.module(op).check(*given, *answer)
    assert "the first at index 4" in fault or (op, fault) == ("cholesky", "the factor is not triangular")


def test_the_check_wants_stocks_layout_and_info():
    given = matrices()
    inverse, info = torch.linalg.inv_ex(given)
    assert "column-major" in inv.check(given, inverse.contiguous(), info)
    assert "int32" in inv.check(given, inverse, info.long())
    assert "5 of 5" in inv.check(given, inverse, info + 1)
