import pytest
import torch

from autotune import catalog, routes
from autotune.ops import inv
from autotune.problem import Problem

CPU = torch.device("cpu")


def matrices(n=9, batch=5, dtype="float32"):
    return inv.make_input(Problem("inv", dtype, n, batch), CPU, seed=1)


@pytest.mark.parametrize("name", catalog.routes_on("cpu", "inv"))
@pytest.mark.parametrize(("n", "dtype"), [(1, "float32"), (2, "float32"), (65, "float32"), (33, "float64")])
def test_a_route_passes_the_check(name, n, dtype):
    given = matrices(n, dtype=dtype)
    route = routes.load(catalog.routes_on("cpu", "inv")[name], routes.Setup())
    assert inv.wrong_matrices(given, *route.call(given)) is None


def test_inputs_cannot_be_factored_without_pivoting():
    given = matrices()
    assert (given[:, 0, 0] == 0).all()
    assert (torch.linalg.lu_factor(given)[1][:, :-1] != torch.arange(1, 9)).all()


@pytest.mark.parametrize(
    "spoil", [lambda x: x.mul_(1.001), lambda x: x.fill_(float("nan")), lambda x: x.zero_()]
)
def test_the_check_sees_the_last_matrix(spoil):
    given = matrices()
    inverse, info = torch.linalg.inv_ex(given)
    spoil(inverse[-1])
    assert "the first at index 4" in inv.wrong_matrices(given, inverse, info)


def test_the_check_wants_stocks_layout_and_info():
    given = matrices()
    inverse, info = torch.linalg.inv_ex(given)
    assert "column-major" in inv.wrong_matrices(given, inverse.contiguous(), info)
    assert "int32" in inv.wrong_matrices(given, inverse, info.long())
    assert "5 of 5" in inv.wrong_matrices(given, inverse, info + 1)
