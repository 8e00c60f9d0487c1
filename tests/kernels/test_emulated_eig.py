"""The kernel for general eigenproblems, compiled for the CPU, and the route through the host."""

import math

import pytest
import torch

from autotune.core.names import REAL_DTYPES
from autotune.errors import LeftToStockError
from autotune.ops.checking import accuracy, make_input, reference
from autotune.ops.declaration import OF_ANY_RANK, OF_MODERATE_NORM
from autotune.ops.eig.routes import host
from tests.kernels.emulated_device import Emulator
from tests.kernels.large import worst_residual
from tests.ops.inputs import in_every_setting, problem


def drawn(shape):
    return make_input(shape, torch.device("cpu"), 1)


@pytest.fixture
def geev(compiled):
    return Emulator(compiled).route("eig", "fused_thread")


@pytest.fixture(params=["kernel", "host"])
def route(request, geev, monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 3)
    return geev if request.param == "kernel" else host.eig


@pytest.mark.parametrize("n", [1, 2, 3, 10, 16])
def test_the_answer_is_right_in_any_layout_and_setting(route, n):
    for shape in in_every_setting(problem("eig", n, 70)):
        matrices, wanted = drawn(shape)
        for given in (matrices, matrices.mT.contiguous().mT):
            assert reference("eig").check(given, wanted, *route(given, wanted)) is None


@pytest.mark.parametrize("dtype", REAL_DTYPES)
def test_real_values_and_conjugate_pairs_are_exact_as_in_lapack(geev, dtype):
    matrices, _ = drawn(problem("eig", 10, 200, dtype))
    values, vectors = geev(matrices, True)
    assert (values.imag == 0).sum(1).equal((torch.linalg.eigvals(matrices).imag == 0).sum(1))
    assert not vectors.mT[values.imag == 0].imag.any()
    for each in (values, vectors.mT):
        assert each[:, 1:][values.imag[:, :-1] > 0].equal(each[values.imag > 0].conj())
    assert torch.allclose(vectors.abs().amax(1), (vectors.abs() * (vectors.imag == 0)).amax(1))


@pytest.mark.slow
@pytest.mark.parametrize("dtype", REAL_DTYPES)
@pytest.mark.parametrize("n", [2, 3, 4, 7, 16])
def test_it_is_as_accurate_as_lapack(geev, dtype, n):
    lapack = reference("eig").stock
    for family in (*OF_ANY_RANK, *OF_MODERATE_NORM):
        trial = accuracy.Trial(problem("eig", n, 64, dtype), family, torch.device("cpu"), lapack, lapack)
        assert trial.failure(geev) is None, family


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("n", [2, 3, 4, 5, 8])
def test_matrices_of_small_whole_numbers_converge(geev, dtype, n):
    """Among them are cycles, Jordan blocks and many equal eigenvalues."""
    generator = torch.Generator().manual_seed(n)
    signs = torch.randint(-1, 2, (20_000, n, n), generator=generator)
    matrices = (signs * (torch.rand(signs.shape, generator=generator) < 3 / n)).to(dtype)
    matrices[0] = torch.eye(n).roll(1, 0)
    assert worst_residual("eig", matrices, [True], geev(matrices, True)) < 10


def test_a_triangular_matrix_has_its_diagonal_exactly(geev):
    lower = torch.ones(6, 6).tril(-1) + 2 * torch.eye(6)
    assert (geev(lower, False)[0] == 2).all()


def test_the_small_roots_of_a_polynomial_keep_their_digits(geev):
    roots = torch.tensor([1e-3, 1e-1, 10, 1e3], dtype=torch.float64)
    coefficients = torch.ones(1).double()
    for root in roots:
        coefficients = torch.nn.functional.pad(coefficients, (0, 1)) - root * torch.nn.functional.pad(
            coefficients, (1, 0)
        )
    companion = torch.ones(3).diag(-1)
    companion[0] = -coefficients[1:]
    assert geev(companion, False)[0].real.sort().values.tolist() == pytest.approx(roots.tolist(), rel=1e-5)


@pytest.mark.parametrize("flaw", [math.nan, math.inf])
@pytest.mark.parametrize("wanted", [False, True])
def test_input_that_is_not_finite_is_left_to_stock(route, flaw, wanted):
    matrices, _ = drawn(problem("eig", 5, 40))
    matrices[33, 4, 1] = flaw
    with pytest.raises(LeftToStockError):
        route(matrices, wanted)


@pytest.mark.parametrize(
    ("dtype", "scale"), [("float32", 1e-14), ("complex64", 1e13), ("float64", 1e-232), ("complex128", 1e140)]
)
def test_the_host_never_gives_lapack_a_matrix_that_it_would_scale(dtype, scale, monkeypatch):
    matrices, _ = drawn(problem("eig", 10, 5, dtype))
    matrices[2] = 0
    assert host.eig(matrices, False)[0][2].count_nonzero() == 0
    matrices[3] *= scale
    monkeypatch.setattr(host, "stock", lambda *_: pytest.fail("it may end the process"))
    with pytest.raises(LeftToStockError):
        host.eig(matrices, True)


def test_what_does_not_converge_on_the_host_is_left_to_stock(monkeypatch):
    def failing(*_):
        raise torch.linalg.LinAlgError("failed to converge")

    monkeypatch.setattr(host, "stock", failing)
    with pytest.raises(LeftToStockError):
        host.eig(*drawn(problem("eig", 4, 3)))
