"""The plans for one large matrix on the CPU, with sizes so small that small matrices take every path."""

import math

import pytest
import torch

from autotune.errors import LeftToStockError, PastLimitError
from autotune.kernels.plan import Card
from autotune.ops import stock
from autotune.ops.checking import accuracy, as_tuple, reference, small_values
from autotune.ops.cholesky.kernels import potri
from autotune.ops.eigh.kernels import syev, sytd2
from autotune.ops.qr.kernels import geqr2, geqrf_recursive
from autotune.ops.registry import OPS, timed_route
from autotune.ops.running import planned
from tests.card import plan_for
from tests.kernels import large
from tests.kernels.emulated_device import HOPPER, Emulator
from tests.ops.inputs import arguments_for, in_every_setting, problem, rectangular
from tests.runtime.calls import assert_same

SMALL_CARD, CRAMPED = Card(100 << 10, 3), Card(12 << 10, 4)
_QR = geqrf_recursive.Tuning(geqr2.Tuning(widest=8, threads=32, run=1), block=16)
ROUTES = {
    "qr": ("recursive", geqrf_recursive.planner(_QR)),
    "lstsq": ("recursive", geqrf_recursive.least_squares_planner(_QR)),
    "eigh": ("tridiagonal", syev.planner(syev.Tuning(sytd2.Tuning(warps=2), 16, bisecting_threads=32))),
    "cholesky_inverse": ("blocked_product", potri.planner(32)),
}


@pytest.fixture
def emulated(compiled):
    return lambda op, card=SMALL_CARD, is_captured=False: Emulator(compiled, card, is_captured).route(
        op, *ROUTES[op]
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("op", "dtype", "m", "n", "batch"),
    [
        ("qr", "float32", 150, 21, 1),  # its long sums are split
        ("qr", "float32", 20, 37, 2),
        ("qr", "complex64", 19, 19, 4),  # a team takes several matrices
        ("lstsq", "complex64", 150, 18, 1),
        ("lstsq", "complex64", 18, 45, 2),
        ("lstsq", "float32", 17, 17, 2),
        ("cholesky_inverse", "complex64", 75, 75, 2),
    ],
)
def test_the_answer_is_stocks_in_any_layout_and_setting(emulated, op, dtype, m, n, batch):
    for shape in in_every_setting(rectangular(op, m, n, batch, dtype)):
        matrices, *rest = arguments_for(shape)
        expected = as_tuple(reference(op).stock(matrices, *rest))
        for given in (matrices.contiguous(), matrices.mH.contiguous().mH):
            assert_same(as_tuple(emulated(op)(given, *rest)), expected, loosely=300, check_stride=True)


@pytest.mark.slow
@pytest.mark.parametrize(("m", "n"), [(50, 9), (11, 11)])
def test_qr_has_lapacks_signs_where_other_methods_do_not(emulated, m, n):
    for name, matrix in large.awkward_for_qr(m, n).items():
        large.assert_lapacks_factors(emulated("qr"), matrix.float(), name)


@pytest.mark.slow
@pytest.mark.parametrize(("batch", "dtype"), [(1, torch.float32), (2, torch.complex128)])
def test_q_stays_orthonormal_where_rounding_errors_add_up(compiled, batch, dtype, monkeypatch):
    """Equal columns give nearly parallel reflections, and cuBLAS adds one term after another."""

    def in_order(target, left, right, alpha, beta):
        total = sum(left[:, :, k, None] * right[:, None, k] for k in range(left.shape[-1]))
        return alpha * total + (target if beta else 0)

    monkeypatch.setattr(torch, "baddbmm", in_order)
    matrices = torch.full((batch, 900, 40), 0.7, dtype=dtype)
    answer = Emulator(compiled, Card(200 << 10, 2)).route("qr", "recursive")(matrices, "reduced")
    assert large.worst_residual("qr", matrices, ["reduced"], answer) < 5


@pytest.mark.slow
@pytest.mark.parametrize("sides", [(30, 9), (9, 30)])
@pytest.mark.parametrize("flaw", [0, math.nan, math.inf])
def test_least_squares_leaves_a_flawed_matrix_to_stock(emulated, sides, flaw):
    matrices, rhs = arguments_for(rectangular("lstsq", *sides, 2, "float32"))
    matrices[1, 4], matrices[1, :, 4] = flaw, flaw
    with pytest.raises(LeftToStockError):
        emulated("lstsq")(matrices, rhs)
    solution = emulated("lstsq", is_captured=True)(matrices, rhs)[0]
    assert solution[0].isfinite().all() and solution[1].isnan().any()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("dtype", "n", "batch", "card"),
    [
        ("float32", 37, 1, SMALL_CARD),
        ("float32", 34, 5, SMALL_CARD),  # a block for each matrix
        ("float64", 70, 3, CRAMPED),  # rows spill, and a team takes several matrices
    ],
)
def test_eigh_is_right_in_any_setting(emulated, dtype, n, batch, card):
    for shape in in_every_setting(problem("eigh", n, batch, dtype)):
        matrices, *options = arguments_for(shape)
        assert (
            reference("eigh").check(matrices, *options, *emulated("eigh", card)(matrices, *options)) is None
        )


@pytest.mark.slow
def test_eigh_takes_hard_spectra_itself(emulated):
    for name, matrix in large.symmetric(44).items():
        given = ((matrix + matrix.T) / 2).float()[None]
        assert large.worst_residual("eigh", given, ["L", True], emulated("eigh")(given, "L", True)) < 2, name


@pytest.mark.slow
def test_a_diagonal_matrix_is_only_sorted(emulated):
    diagonal = torch.tensor([3.0, -1, 0, 1e-30, 3] * 8)
    values, vectors = emulated("eigh")(diagonal.diag(), "L", True)
    assert values.equal(diagonal.sort().values)
    assert (vectors * values @ vectors.T).equal(diagonal.diag())


@pytest.mark.slow
@pytest.mark.parametrize("flaw", [math.nan, math.inf, "subnormal", "a row of 1e-20"])
def test_eigh_leaves_a_flawed_matrix_to_stock(emulated, flaw):
    matrices, *options = arguments_for(problem("eigh", 33, 2))
    if flaw == "subnormal":
        matrices[1] *= 1e-40
    elif isinstance(flaw, str):
        matrices[1, 5] *= 1e-20
        matrices[1, :, 5] *= 1e-20
    else:
        matrices[1, 9, 3] = flaw
    with pytest.raises(LeftToStockError):
        emulated("eigh")(matrices, *options)
    for result in emulated("eigh", is_captured=True)(matrices, *options):
        assert result[0].isfinite().all() and result[1].isnan().all()


@pytest.mark.slow
@pytest.mark.parametrize("decades", range(6, 17))
def test_the_least_eigenvalue_of_a_graded_matrix_is_right_or_left_to_stock(emulated, decades):
    scales = torch.logspace(0, -decades, 33, dtype=torch.float64)
    graded = (torch.eye(33) + 0.01) * scales * scales[:, None]
    try:
        least = emulated("eigh")(graded, "L", False)[0][0]
    except LeftToStockError:
        assert decades > 9
    else:
        assert least == pytest.approx(float(small_values.exact_sizes(graded[None])[0, 0]), rel=1e-12, abs=0)


@pytest.mark.slow
@pytest.mark.parametrize("band", [1, 3, 10, 40])
def test_a_graded_band_matrix_keeps_the_digits_that_lapack_keeps(emulated, band):
    steps, generator = torch.arange(40), torch.Generator().manual_seed(band)
    for _ in range(4):
        noise, scales = (torch.rand(size, generator=generator).double() for size in ((1, 40, 40), 40))
        banded = (noise + noise.mT - 1) * ((steps[:, None] - steps).abs() <= band) + 8 * torch.eye(40)
        graded = banded * 1e-6**scales * 1e-6 ** scales[:, None]
        try:
            values = emulated("eigh")(graded, "L", False)[0]
        except LeftToStockError:
            assert band < 40
        else:
            lapacks = torch.stack(
                [torch.linalg.eigvalsh(graded * each) / each for each in small_values.MULTIPLES]
            )
            assert small_values.excess(values, lapacks, small_values.exact_sizes(graded)) <= 1


@pytest.mark.slow
@pytest.mark.parametrize(("name", "n"), [("fused_thread", 3), ("fused_block", 12), ("tridiagonal", 33)])
def test_a_saddle_point_is_left_to_stock_only_if_it_has_a_small_eigenvalue(compiled, name, n):
    eigh = Emulator(compiled, SMALL_CARD).route("eigh", name)
    with pytest.raises(LeftToStockError):
        eigh(large.saddle_point(n, 1e-6), "U", False)
    for harmless in (large.saddle_point(n, 1), 1 - torch.eye(n), torch.ones(n, n)):
        assert_same(eigh(harmless, "U", False)[0], torch.linalg.eigvalsh(harmless))


@pytest.mark.slow
def test_a_long_plan_serves_each_batch_size_by_itself(compiled):
    route = planned.route_on(lambda index: Emulator(compiled, SMALL_CARD), OPS["qr"], ROUTES["qr"][1])
    matrices = arguments_for(rectangular("qr", 40, 37, 3))[0]
    call = route.specialised(matrices, "reduced", varying=(0,))
    for batch in (3, 2, 3):
        assert_same(call(matrices[:batch]), torch.linalg.qr(matrices[:batch]))


@pytest.mark.slow
def test_eigh_leaves_graded_input_to_a_stock_that_runs_jacobi(emulated, monkeypatch):
    scales = torch.logspace(0, -4, 33)
    graded = (torch.eye(33) + 0.01) * scales * scales[:, None]
    monkeypatch.setattr(stock, "installed", lambda: stock.Stock("2.12.0"))
    values = emulated("eigh")(graded, "L", False)[0]
    assert values[0] == pytest.approx(float(torch.linalg.eigvalsh(graded.double())[0]), rel=1e-4)
    monkeypatch.setattr(stock, "installed", lambda: stock.Stock("2.11.0"))
    with pytest.raises(LeftToStockError):
        emulated("eigh")(graded, "L", False)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("op", "m", "n"), [("qr", 40, 18), ("lstsq", 40, 9), ("eigh", 33, 33), ("cholesky_inverse", 40, 40)]
)
def test_it_is_as_accurate_as_lapack(emulated, op, m, n):
    shape, lapack = rectangular(op, m, n, 4, "float32"), reference(op).stock
    for family in OPS[op].families:
        trial = accuracy.Trial(shape, family, torch.device("cpu"), lapack, lapack, few_from_n=1)
        assert trial.failure(emulated(op)) is None, family


@pytest.mark.parametrize(
    ("op", "shape", "card", "reason"),
    [
        ("eigh", (1024, 1024), Card(227 << 10, 132, has_fast_float64=False), "fast float64"),
        ("eigh", (4096, 4096), Card(64 << 10, 40), "too little of the matrix fits"),
        ("qr", (1_000_000, 8), Card(64 << 10, 40), "do not fit"),
    ],
)
def test_a_card_that_is_not_up_to_it_is_refused(op, shape, card, reason):
    spec, large_one = timed_route(op, ROUTES[op][0]), rectangular(op, *shape, 1)
    assert plan_for(spec, large_one, HOPPER).launches
    with pytest.raises(PastLimitError, match=reason):
        plan_for(spec, large_one, card)


@pytest.mark.parametrize("op", ["qr", "eigh"])
@pytest.mark.parametrize("card", [HOPPER, Card(163 << 10, 108), Card(99 << 10, 58)])
def test_blocks_that_wait_for_each_other_all_fit_on_the_card(op, card):
    for n, batch in [(600, 1), (600, 7), (1025, 3), (777, 64), (1500, 2)]:
        plan = plan_for(timed_route(op, ROUTES[op][0]), rectangular(op, n, n, batch), card)
        grids = [launch.config.grid for launch in plan.launches if launch.config.is_cooperative]
        assert grids and max(grids) <= card.multiprocessors
