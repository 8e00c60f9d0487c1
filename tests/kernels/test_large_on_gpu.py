"""What the routes for one large matrix must do on a GPU, beyond what every route must."""

import pytest
import torch

import autotune
from autotune.core.names import DTYPES
from autotune.ops.checking import accuracy, as_tuple, reference, why_wrong
from autotune.ops.declaration import BADLY_SCALED
from autotune.ops.registry import OPS, timed_route
from autotune.ops.running import routes
from tests.kernels import large
from tests.ops.inputs import arguments_for, in_every_setting, rectangular
from tests.runtime.conftest import outcomes  # noqa: F401
from tests.runtime.tables import for_spec

pytestmark = [pytest.mark.gpu, pytest.mark.filterwarnings("error::autotune.AutotuneWarning")]

NAMES = {
    "qr": "recursive",
    "lstsq": "recursive",
    "eigh": "tridiagonal",
    "svd": "gram",
    "cholesky": "blocked",
    "cholesky_inverse": "blocked_product",
}
each_op = pytest.mark.parametrize("op", NAMES)


def route(op):
    return routes.load(timed_route(op, NAMES[op])).call


def shape_of(op, m, n, batch=1, dtype="float32"):
    return rectangular(op, m, n, batch, dtype, full_matrices=False, upper=True)


@each_op
@pytest.mark.parametrize("dtype", DTYPES)
def test_odd_sizes_batches_and_every_setting(op, dtype):
    spec, call = timed_route(op, NAMES[op]), route(op)
    sides = [(515, 33, 150), (770, 513, 3), (600, 1027, 2), (2051, 2051, 1)]
    every = [each for m, n, batch in sides for each in in_every_setting(shape_of(op, m, n, batch, dtype))]
    every += [shape_of(op, m, n, 1, dtype) for m, n in [(300_001, 70), (4099, 3001)] if op != "svd" or n < 99]
    for shape in filter(spec.takes, every):
        given = arguments_for(shape, "cuda")
        assert why_wrong(op, given, as_tuple(call(*given))) is None, shape


@each_op
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_it_is_as_accurate_as_stock_from_n_512(op, dtype):
    shape, stock = shape_of(op, 700, 520, 1, dtype), reference(op).stock
    if not timed_route(op, NAMES[op]).takes(shape):
        shape = shape.with_values(OPS[op].functions[0].setting)
    for family in (*OPS[op].families, "steep"):
        if op == "svd" and family in BADLY_SCALED:
            continue  # stock takes seconds there, and tests/ops/test_accuracy.py has them at smaller sizes
        assert accuracy.Trial(shape, family, torch.device("cuda"), stock, stock).failure(route(op)) is None, (
            family
        )


@pytest.mark.parametrize("n", [256, 1024, 2048])
def test_eigh_takes_hard_spectra_itself(n, monkeypatch):
    monkeypatch.setattr("autotune.ops.eigh.kernels.syev.may_run_jacobi", lambda *_: False)
    for name, matrix in large.symmetric(n).items():
        given = ((matrix + matrix.T) / 2).float().cuda()[None]
        assert large.worst_residual("eigh", given, ["L", True], route("eigh")(given, "L", True)) < 2, name


@pytest.mark.parametrize(("m", "n"), [(600, 600), (40_000, 130)])
def test_qr_has_lapacks_signs_where_other_methods_do_not(m, n):
    for name, matrix in large.awkward_for_qr(m, n).items():
        large.assert_lapacks_factors(route("qr"), matrix.float().cuda(), name)


def test_qr_of_a_soap_factor_of_low_rank():
    gradient = torch.randn(2304, 100, device="cuda")
    matrices = (gradient @ gradient.T)[None]
    assert large.worst_residual("qr", matrices, ["reduced"], route("qr")(matrices, "reduced")) < 1


@pytest.mark.parametrize("op", ["qr", "eigh", "cholesky_inverse"])
def test_beside_other_streams_and_in_a_graph_it_gives_the_same_bits(op):
    """A block that read too early would show here, and one that never started would hang the others."""
    call, streams, busy = route(op), [torch.cuda.Stream() for _ in range(4)], torch.ones(4096, 4096).cuda()
    for m, n, batch in ((5000, 600, 1), (520, 520, 9)):
        given = arguments_for(shape_of(op, m, n, batch), "cuda")
        expected, graph = as_tuple(call(*given)), torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            replayed = as_tuple(call(*given))
        answers = []
        for turn in range(6):
            with torch.cuda.stream(streams[0]):
                graph.replay()
            with torch.cuda.stream(streams[1]):
                torch.cuda._sleep(3_000_000)
                busy @ busy
            with torch.cuda.stream(streams[2 + turn % 2]):
                answers.append(as_tuple(call(*given)))
        torch.cuda.synchronize()
        assert all(all(map(torch.equal, answer, expected)) for answer in (*answers, replayed))


@each_op
def test_the_programs_tf32_setting_changes_no_bit(op, monkeypatch):
    given = arguments_for(shape_of(op, 900, 600), "cuda")
    expected = as_tuple(route(op)(*given))
    monkeypatch.setattr(torch.backends.cuda.matmul, "allow_tf32", True)
    assert all(map(torch.equal, as_tuple(route(op)(*given)), expected))


@pytest.mark.parametrize("op", ["qr", "cholesky", "cholesky_inverse"])
def test_it_does_not_wait_for_the_device(op):
    call, given = route(op), arguments_for(shape_of(op, 2100, 2100), "cuda")
    call(*given)
    torch.cuda._sleep(2_000_000_000)
    slept = torch.cuda.current_stream().record_event()
    call(*given)
    assert not slept.query()


@each_op
def test_its_peak_memory_is_at_most_four_times_stocks(op):
    def peak(call, given):
        call(*given)
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        call(*given)
        return torch.cuda.max_memory_allocated() - before

    for m, n in ((1024, 1024), (20_000, 600)):
        shape = shape_of(op, m, n)
        for setting in ({}, *(function.setting for function in OPS[op].functions)):
            given = arguments_for(shape.with_values(setting), "cuda")
            assert peak(route(op), given) <= 4 * peak(reference(op).stock, given), (shape, setting)


@pytest.mark.parametrize("op", ["svd", "eigh"])
def test_a_card_with_slow_float64_gets_stock(op, outcomes, monkeypatch):  # noqa: F811
    monkeypatch.setattr("autotune.gpu.driver.has_fast_float64", lambda: False)
    given = arguments_for(shape_of(op, 100, 100), "cuda")
    with autotune.enable(for_spec(timed_route(op, NAMES[op])), force=True, signs="any", learn=False):
        assert why_wrong(op, given, reference(op).stock(*given)) is None
    assert outcomes() == {f"past the limits of {NAMES[op]} on this card": 1}


def test_a_grid_that_cannot_start_whole_is_refused(outcomes, monkeypatch):  # noqa: F811
    monkeypatch.setattr("autotune.gpu.driver.multiprocessors", lambda: 1000)
    given = arguments_for(shape_of("eigh", 4096, 4096), "cuda")
    with autotune.enable(for_spec(timed_route("eigh", "tridiagonal")), force=True, signs="any"):
        assert why_wrong("eigh", given, reference("eigh").stock(*given)) is None
    assert outcomes() == {"past the limits of tridiagonal on this card": 1}
