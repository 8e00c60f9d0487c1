"""What the routes of QR, least squares, SVD and eigh must do beyond what every route must."""

import math
from itertools import chain, product

import pytest
import torch

import autotune
from autotune.core.axes import M
from autotune.core.names import DTYPES
from autotune.errors import LeftToStockError
from autotune.ops.checking import accuracy, reference, why_wrong
from autotune.ops.eigh.routes import cusolver
from autotune.ops.registry import OPS, timed_route
from autotune.ops.running import routes
from autotune.runtime.tally import FOR_ITS_SIGNS
from tests.ops.inputs import arguments_for, in_every_setting, rectangular, within
from tests.runtime.calls import assert_same, changed
from tests.runtime.tables import each_route, for_spec, forcing, is_orthogonal
from tests.runtime.test_on_gpu import captured, waits

pytestmark = pytest.mark.filterwarnings("error::autotune.AutotuneWarning")

SIDES = [(1, 1), (1, 4), (4, 1), (3, 3), (5, 2), (4, 6), (60, 3), (12, 100), (34, 34)]
ON_A_GPU = {"gpu": "Made-up GPU"}


def on_gpu(wanted=lambda spec: True):
    return each_route(lambda spec: spec.device == "cuda" and is_orthogonal(spec) and wanted(spec))


def shapes(spec, sides=SIDES, batch=3, dtype="float32", **others):
    every = (rectangular(spec.op, m, n, batch, dtype, **others) for m, n in sides)
    return list(dict.fromkeys(within(spec, shape) for shape in every))


@each_route(is_orthogonal)
@pytest.mark.parametrize("dtype", DTYPES)
def test_every_setting_gives_a_right_answer_in_stocks_layout(spec, dtype, both):
    for shape in filter(spec.takes, chain(*map(in_every_setting, shapes(spec, dtype=dtype)))):
        given = arguments_for(shape, spec.device)
        got, expected = both(lambda given=given: reference(spec.op).stock(*given))
        assert why_wrong(spec.op, given, got) is None, shape
        layouts = [
            [(x.shape, x.stride(), x.dtype, x.is_conj(), x._is_view()) for x in own]
            for own in (got, expected)
        ]
        assert layouts[0] == layouts[1], shape
        if spec.op in ("qr", "lstsq"):
            assert_same(got, expected, loosely=3)


@each_route(lambda spec: spec.op == "lstsq")
def test_a_vector_on_the_right_and_the_arguments_that_make_no_difference(spec, both):
    for shape in shapes(spec, [(5, 3), (3, 5), (4, 4)]):
        matrices, rhs = arguments_for(shape, spec.device)
        for given in ((matrices, rhs[..., 0]), (matrices[0], rhs[0, :, 0])):
            solved = both(lambda given=given: torch.linalg.lstsq(*given, rcond=0.5, driver="gels"))
            assert_same(*solved, check_stride=True)


def test_the_default_driver_of_the_cpu_stays_on_stock(outcomes):
    with autotune.enable(forcing("lstsq", "lapack_loop")):
        assert torch.linalg.lstsq(torch.ones(3, 2), torch.ones(3, 1)).rank == 1
    assert outcomes() == {"driver is None": 1}


@on_gpu(lambda spec: spec.op == "qr")
@pytest.mark.parametrize("dtype", DTYPES)
def test_the_signs_are_lapacks_on_dense_and_on_sparse_matrices(spec, dtype):
    for shape in shapes(spec, dtype=dtype):
        dense = torch.randn(
            3, shape.get(M), shape.n, dtype=getattr(torch, dtype), generator=torch.manual_seed(0)
        )
        identity = torch.eye(*dense.shape[1:], dtype=dense.dtype).expand_as(dense)
        for given in (dense, dense.triu(), identity, -identity, identity * 0):
            got = routes.load(spec).call(given.cuda(), "reduced")[1].cpu()
            got, expected = (each.diagonal(0, 1, 2) for each in (got, torch.linalg.qr(given).R))
            # At n 129, MKL leaves the last entry complex. LAPACK and cuSOLVER make it real.
            is_lapacks = expected == expected.real
            assert is_lapacks[:, :-1].all()
            assert got.real.sign()[is_lapacks].equal(expected.real.sign()[is_lapacks])


@on_gpu()
@pytest.mark.parametrize("dtype", ["float32", "complex128"])
def test_an_entry_that_is_not_finite_is_left_to_stock_or_spoils_its_own_matrix_alone(spec, dtype):
    call = routes.load(spec).call
    for shape, flaw in product(shapes(spec, [(3, 3), (20, 9), (40, 40)], dtype=dtype), (math.nan, math.inf)):
        matrices, *rest = arguments_for(shape, "cuda")
        matrices[1, 2, 1] = flaw
        if OPS[spec.op].leaves_flaws_to_stock:
            with pytest.raises(LeftToStockError):
                call(matrices, *rest)
            call(*changed([matrices, *rest], lambda x: x[::2]))  # the flag does not stay up
            continue
        answer = call(matrices, *rest)
        assert reference(spec.op).check(*changed([matrices, *rest, *answer], lambda x: x[::2])) is None
        assert not all(each[1].isfinite().all() for each in answer)


@on_gpu(lambda spec: spec.op == "eigh")
def test_only_one_triangle_is_read_and_only_the_real_part_of_its_diagonal(spec):
    dtype = "complex64" if "complex64" in spec.dtypes else "float32"
    for shape in in_every_setting(shapes(spec, [(4, 4)], dtype=dtype)[0]):
        matrices, triangle, compute_v = arguments_for(shape, "cuda")
        unread = torch.ones_like(matrices[0], dtype=torch.bool).triu(1)
        spoilt = matrices.masked_fill(unread if triangle == "L" else unread.T, math.nan)
        if spoilt.is_complex():
            spoilt.diagonal(0, 1, 2).imag.fill_(math.nan)
        answer = routes.load(spec).call(spoilt, triangle, compute_v)
        assert why_wrong("eigh", (matrices, triangle, compute_v), answer) is None


@on_gpu(lambda spec: spec.capturable)
def test_it_waits_only_if_it_says_so_and_a_graph_shows_a_failure_as_nan(spec, outcomes):
    shape = shapes(spec, [(40, 40)])[0]
    given, function = arguments_for(shape, "cuda"), reference(spec.op).stock
    with autotune.enable(for_spec(spec), force=True, signs="any"):
        assert waits(lambda: function(*given)) == spec.waits
        graph, answer = captured(lambda: function(*given))
    given[0][1] = math.nan
    graph.replay()
    assert answer[0].flatten(1).isnan().any(1).tolist() == [False, True, False]
    assert outcomes() == {spec.name: 3}


@on_gpu(lambda spec: spec.is_one_launch and spec.name != "fused_thread")
@pytest.mark.parametrize("dtype", DTYPES)
def test_long_columns_many_panels_and_a_workspace(spec, dtype):
    sides = [(900, 100), (100, 900), (2**20, 2), (3, 2**20), (127, 127), (255, 255), (1500, 33)]
    lengths = [(round(1.3**power), 5) for power in range(6, 32)]  # for every build and every number of lanes
    for shape in shapes(spec, sides + lengths * (spec.name == "fused_block"), 2, dtype, full_matrices=False):
        given = arguments_for(shape, "cuda")
        assert why_wrong(spec.op, given, routes.load(spec).call(*given)) is None, shape


@on_gpu(lambda spec: spec.name == "fused_block")
def test_a_workspace_serves_one_matrix_after_another_and_the_answer_is_always_the_same(spec):
    (shape,) = shapes(
        spec, [(128, 128) if spec.op == "eigh" else (1500, 30)], 600, "float64", full_matrices=False
    )
    given, call = arguments_for(shape, "cuda"), routes.load(spec).call
    answer = call(*given)
    assert why_wrong(spec.op, given, answer) is None
    assert all(map(torch.equal, answer, call(*given)))


@on_gpu(lambda spec: spec.name == "fused_block" and spec.op != "eigh")
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_it_is_accurate_on_a_tall_matrix_that_spills(spec, dtype):
    stock, shape = reference(spec.op).stock, rectangular(spec.op, 900, 100, 64, dtype, full_matrices=False)
    for family in OPS[spec.op].families:
        trial = accuracy.Trial(shape, family, torch.device("cuda"), stock, stock)
        assert trial.failure(routes.load(spec).call) is None, family


@on_gpu(lambda spec: "streams" in spec.name)
def test_each_stream_is_waited_for(spec):
    """Inputs alternate, so stale memory is wrong."""
    (shape,) = shapes(spec, [(1, 1)], 9)
    inputs, call = [arguments_for(shape, "cuda", seed) for seed in range(3)], routes.load(spec).call
    expected = [call(*given) for given in inputs]
    for turn in range(90):
        assert_same(call(*inputs[turn % 3]), expected[turn % 3])


@pytest.mark.gpu
@pytest.mark.parametrize(("n", "batch", "route"), [(3, 65536, "fused_thread"), (9, 70000, "fused_block")])
def test_a_batch_that_stock_refuses_is_answered_whatever_the_table_and_the_signs(n, batch, route, outcomes):
    given = arguments_for(rectangular("eigh", n, n, batch), "cuda")
    with autotune.enable(forcing("eigh", "cusolver_8_streams", ON_A_GPU), force=True):
        assert why_wrong("eigh", given, torch.linalg.eigh(given[0])) is None
    assert outcomes() == {route: 1}


@pytest.mark.gpu
@pytest.mark.parametrize(("batch", "nrhs"), [(2, 524_281), (1, 6_000_000)])
def test_more_right_hand_sides_than_stock_can_take(batch, nrhs, outcomes):
    given = arguments_for(rectangular("lstsq", 4, 4, batch, nrhs=nrhs), "cuda")
    with autotune.enable(forcing("lstsq", "fused_wide", ON_A_GPU), force=True):
        solution = torch.linalg.lstsq(*given).solution
    assert (given[0] @ solution - given[1]).abs().max() < 1e-5
    assert outcomes() == {"fused_thread": 1}


@pytest.mark.gpu
def test_where_stock_runs_out_of_memory_a_route_takes_over(outcomes):
    given = arguments_for(rectangular("eigh", 3, 3, 8000), "cuda")  # stock takes 2 GB
    with autotune.enable(forcing("eigh", "fused_thread", ON_A_GPU), force=True):
        torch.linalg.eigh(given[0])
        torch.cuda.empty_cache()
        allowed = torch.cuda.memory_reserved() + 2**30
        torch.cuda.set_per_process_memory_fraction(allowed / torch.cuda.mem_get_info()[1])
        try:
            answers = [torch.linalg.eigh(given[0]) for _ in range(2)]
        finally:
            torch.cuda.set_per_process_memory_fraction(1.0)
    assert [why_wrong("eigh", given, answer) for answer in answers] == [None, None]
    assert outcomes() == {FOR_ITS_SIGNS: 1, "fused_thread": 2}


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", ["float32", "complex128"])
def test_the_batched_library_route_keeps_its_workspace_bounded(dtype):
    given = arguments_for(rectangular("eigh", 5, 5, 70001, dtype), "cuda")
    call = routes.load(timed_route("eigh", "cusolver_batched")).call
    torch.cuda.reset_peak_memory_stats()
    before, answer = torch.cuda.memory_allocated(), call(*given)
    assert torch.cuda.max_memory_allocated() - before < (512 << 20) + 4 * given[0].nbytes
    assert why_wrong("eigh", given, answer) is None


@on_gpu(lambda spec: spec.op == "eigh" and spec.name not in ("fused_thread", "tridiagonal"))
@pytest.mark.parametrize("dtype", DTYPES)
def test_a_matrix_of_ones_gets_orthonormal_vectors_at_every_size(spec, dtype):
    call = routes.load(spec).call
    for n in filter(spec.limits.n.__contains__, (*range(20, 160, 5), 256)):
        given = torch.ones(2, n, n, dtype=getattr(torch, dtype), device="cuda"), "L", True
        assert why_wrong("eigh", given, call(*given)) is None, n


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("compute_v", [False, True])
def test_the_library_routes_sort_a_diagonal_matrix_without_cusolver(device, compute_v, monkeypatch):
    def solve(*arguments):
        raise NotImplementedError

    monkeypatch.setattr(cusolver, "_stock_would_loop", lambda matrices: True)
    matrices = torch.arange(80.0, device=device).cos().view(2, 40).diag_embed()
    assert (
        why_wrong("eigh", (matrices, "L", compute_v), cusolver._eigh(solve, matrices, "L", compute_v)) is None
    )
    for flawed in (matrices * 1e-40, *(matrices.where(matrices < 0.99, x) for x in (math.nan, -math.inf))):
        with pytest.raises(LeftToStockError):
            cusolver._eigh(solve, flawed, "L", compute_v)
    for place in ((1, 0), (39, 0), (39, 38)):
        dense = matrices.clone()
        dense[1][place] = 1
        with pytest.raises(NotImplementedError):
            cusolver._eigh(solve, dense, "L", compute_v)


@pytest.mark.gpu
@pytest.mark.parametrize("batch", [1, 64])
def test_small_values_and_signs_of_known_matrices_with_the_default_tables(batch):
    def repeated(rows):
        return torch.tensor(rows, dtype=torch.float32, device="cuda").repeat(batch, 1, 1)

    mixed_units = repeated([[5, 2, 3, 0], [2, 4, -2, 0], [3, -2, 6, 0], [0, 0, 0, 1e9]])
    graded = repeated([[1, 2e-6, 3e-13], [4, 5e-6, 6e-13], [7, 8e-6, 10e-13]])
    with_negative_zeros = repeated([[-0.0, 1], [2, 3]]), -repeated([[0, 1], [1, 0]])
    with autotune.enable("portable", learn=False):
        eigenvalues, singular_values = torch.linalg.eigvalsh(mixed_units), torch.linalg.svdvals(graded)
        factors = [*map(torch.linalg.qr, with_negative_zeros)]
    assert eigenvalues[-1].tolist() == pytest.approx([0.3046, 6.1373, 8.5581, 1e9], rel=2e-4)
    assert singular_values[-1, -1].item() == pytest.approx(4.08e-14, rel=2e-3, abs=0)
    for got, given in zip(factors, with_negative_zeros, strict=True):
        assert_same(got, torch.linalg.qr(given))
