"""What only a GPU can show: NaN, waits, streams, graphs, memory and the state."""

import math
import subprocess
import sys
import textwrap
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import product

import pytest
import torch

import autotune
from autotune.core.axes import UPPER
from autotune.core.names import DTYPES, FUSED
from autotune.gpu import states
from autotune.ops import stock
from autotune.ops.lu import stock as lu_stock
from autotune.ops.registry import OPS, routes_of, timed_route
from autotune.ops.running import routes
from tests import card
from tests.ops.inputs import arguments_for, problem
from tests.runtime.calls import arguments, assert_same, call, changed, problems
from tests.runtime.tables import each_route, for_spec, forcing, is_orthogonal, saved

pytestmark = [pytest.mark.gpu, pytest.mark.filterwarnings("error::autotune.AutotuneWarning")]

ALL = slice(None)
LU_AND_CHOLESKY = ("inv", "lu_factor", "lu_solve", "cholesky", "cholesky_solve", "cholesky_inverse")


def on_gpu(wanted=lambda spec: True):
    return each_route(lambda spec: spec.device == "cuda" and wanted(spec))


def flaws(n):
    middle, last = n // 2, n - 1
    places = [(0, 0), (middle, middle), (last, last), (0, last), (last, 0), (middle, ALL), (ALL, middle), ALL]
    yield from ([(place, value)] for value in (math.nan, math.inf, 0) for place in places)
    yield [((middle, middle), -1)]
    yield [((ALL, 0), 0), ((last, last), math.nan)]
    yield [((ALL, last), 0), ((0, 0), math.nan)]


def is_excused(shape, edits, own, stocks):
    """By the table in docs/guarantees.md. Each outcome is `info`, and whether there is a finite answer."""
    is_finite = all(math.isfinite(value) for _, value in edits)
    if shape.op in ("inv", "lu_factor") and not is_finite and not own[1]:
        reads_nan_as_zero = shape.n > 256 or lu_stock.libraries(stock.installed().build, shape) == {
            "cusolver"
        }
        return reads_nan_as_zero or bool(own[0]) == bool(stocks[0])
    return not is_finite and own[0] > 0 < stocks[0]


@on_gpu(lambda spec: spec.op in LU_AND_CHOLESKY)
@pytest.mark.parametrize("dtype", DTYPES)
def test_nan_infinity_and_zeros(spec, dtype, both):
    shapes = [
        (1, 1),
        (3, 1),
        (31, 1),
        (48, 1),
        (2, 2),
        (6, 3),
        (16, 3),
        (24, 18),
        (70, 2),
        (140, 3),
        (530, 2),
    ]
    shapes += [(257, 2), (385, 2), (513, 2)] * (
        spec.op in ("inv", "lu_factor")
    )  # MAGMA changes kernels there
    shapes += [
        (8, 1),
        (32, 1),
        (63, 1),
        (64, 1),
        (100, 1),
        (170, 1),
        (128, 1),
        (192, 1),
        (240, 1),
        (240, 2),
    ] * (spec.library == FUSED)
    # No larger, since stock did not return from such input at n 1700 and 2048.
    shapes += [(385, 1), (512, 1), (513, 1), (700, 1), (1100, 1)] * spec.is_for_large_matrices
    if not problems(spec, shapes, dtype):
        pytest.skip("a program never gets this route")
    differences = []
    for upper in {False, UPPER in OPS[spec.op].axes}:
        for shape in problems(spec, shapes, dtype, upper):
            sound, cases = arguments_for(shape, "cuda"), []
            for edits in flaws(shape.n):
                given = changed(sound, torch.clone)
                for place, value in edits:
                    given[spec.op == "cholesky_solve"][-1][place] = value
                cases.append((edits, given))

            def summed_up(cases=cases):
                """`info`; and whether the answer is finite, where `info` says that there is one."""
                rows = []
                for _, given in cases:
                    answer = call(spec, given)
                    info = answer[-1][-1] if len(answer) > 1 else answer[0].new_zeros((), dtype=torch.int32)
                    rows.append(torch.stack([info, answer[0][-1].isfinite().all() & (info == 0)]))
                return torch.stack(rows).tolist(), answer[0][:-1]

            (got, others), (expected, stocks_others) = both(summed_up)
            assert_same(others, stocks_others)
            differences += [
                f"{shape} {edits}: {one}, and stock {other}"
                for (edits, _), one, other in zip(cases, got, expected, strict=True)
                if one != other and not is_excused(shape, edits, one, other)
            ]
    assert not differences, "\n".join(differences)


@on_gpu(lambda spec: spec.op == "matrix_exp")
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("n", [2, 9, 64])
def test_an_infinite_norm_ends_and_spoils_only_its_own_exponential(spec, dtype, n):
    (matrices,) = arguments_for(problem("matrix_exp", n, 3, dtype), "cuda")
    expected = torch.linalg.matrix_exp(matrices)  # stock does not return once an entry is infinite
    matrices[1, -1, 0] = math.inf
    with autotune.enable(for_spec(spec), force=True):
        got = torch.linalg.matrix_exp(matrices)
    assert got[1].isnan().all()
    assert_same(got[::2], expected[::2])


@on_gpu(lambda spec: spec.op == "cholesky")
@pytest.mark.parametrize("upper", [False, True])
def test_a_failed_cholesky_leaves_stocks_nan(spec, upper, both):
    n = spec.limits.n.nearest(140)
    n = n if card.fits(spec, problem("cholesky", n, 3, "complex64")) else 90
    matrices = arguments_for(problem("cholesky", n, 3, "complex64"), "cuda")[0]
    matrices[1, n // 2, n // 2], matrices[2, 3, 3] = -1, math.nan
    (got, info), expected = both(lambda: torch.linalg.cholesky_ex(matrices, upper=upper))
    assert_same(info, expected.info)
    assert torch.equal(got.isnan(), expected.L.isnan())
    assert_same(got[~got.isnan()], expected.L[~got.isnan()])


@on_gpu(lambda spec: spec.op == "inv")
def test_huge_finite_matrices_are_inverted(spec, both):
    for shape in problems(spec, [(3, 3), (5, 3), (20, 1), (20, 18), (130, 3)]):
        huge = arguments_for(shape, "cuda")[0] * 1e31
        assert_same(*both(lambda huge=huge: torch.linalg.inv(huge) * 1e31))


@on_gpu(lambda spec: spec.op == "inv")
@pytest.mark.parametrize("dtype", DTYPES)
def test_rolled_permutation_and_badly_scaled_matrices(spec, dtype, both):
    torch.manual_seed(0)
    for shape in problems(
        spec, [(2, 1), (3, 9), (6, 1), (6, 9), (13, 9), (31, 1), (31, 18), (70, 2), (130, 3)], dtype
    ):
        sound, n = arguments_for(shape, "cuda")[0], shape.n
        identity = torch.eye(n, dtype=sound.dtype, device="cuda").expand_as(sound)
        for exact in (identity.roll(1, 1), identity.flip(1), identity[:, torch.randperm(n)]):
            got, expected = both(lambda exact=exact: torch.linalg.inv_ex(exact))
            torch.testing.assert_close(got, expected, atol=0, rtol=0)
        digits = 12 if dtype in ("float32", "complex64") else 120
        scales = torch.logspace(-digits, digits, n, dtype=sound.real.dtype, device="cuda")[torch.randperm(n)]
        for rows, columns in ((scales[:, None], 1), (1, scales), (1, 1)):
            scaled = (3 * identity + sound / 3).roll(1, 1) * rows * columns

            def unscaled(scaled=scaled, rows=rows, columns=columns):
                inverse, info = torch.linalg.inv_ex(scaled)
                return inverse.mT * rows * columns, info

            # Scaled rows mislead any partial pivoting, so the answers differ by more than a few roundings.
            assert_same(*both(unscaled), loosely=1e3 if isinstance(rows, torch.Tensor) else 1)


@on_gpu(lambda spec: spec.op == "lu_factor")
@pytest.mark.parametrize("dtype", ["float64", "complex128"])
def test_dense_matrices_get_stocks_pivots(spec, dtype, both):
    torch.manual_seed(0)
    shapes = problems(
        spec,
        [(7, 1), (7, 99), (12, 1), (60, 4), (100, 1), (12, 5), (24, 18), (100, 4), (140, 3), (530, 2)],
        dtype,
    )
    assert shapes
    for shape in shapes:
        dense = torch.randn(shape.batch, shape.n, shape.n, dtype=getattr(torch, dtype), device="cuda")
        assert_same(*both(lambda dense=dense: torch.linalg.lu_factor_ex(dense)), loosely=100)


def waits(function):
    function()
    torch.cuda.synchronize()
    torch.cuda._sleep(100_000_000)
    slept = torch.cuda.current_stream().record_event()
    function()
    return slept.query()


@on_gpu(
    lambda spec: (
        spec.name not in ("magma_batched", "cublas_in_parts") and not is_orthogonal(spec) and spec.op != "eig"
    )
)
def test_no_wait_where_stock_has_none(spec, outcomes):
    """A route that waits must leave these calls to stock, and any other must take them."""
    sizes = (3, 2), (8, 1), (32, 1), (16, 17), (17, 17), (64, 2), (128, 16), (129, 2), (200, 1), (600, 2)
    sizes += ((600, 1),) * (spec.name == "blocked_product")
    every = (problem(spec.op, *size, nrhs=1 if spec.name == "cusolver_batched" else 3) for size in sizes)
    shapes = [p for p in every if spec.is_worth_timing(p) and not stock.installed().waits(p)]
    if not spec.waits:
        shapes = [p for p in shapes if not stock.installed().why_ineligible(spec, p)]
    assert shapes
    for shape in shapes:
        given = arguments_for(shape, "cuda")
        with autotune.enable(for_spec(spec), force=True, signs="any"):
            assert not waits(lambda given=given: call(spec, given)), shape
    refusal = f"{spec.name} waits for the device, and stock does not"
    assert outcomes() == {refusal if spec.waits else spec.name: 2 * len(shapes)}


@pytest.mark.parametrize("op", OPS)
def test_stock_waits_where_it_is_said_to(op):
    for n, batch in ((8, 1), (16, 17), (17, 16), (17, 17), (128, 16), (129, 2)):
        shape = problem(op, n, batch)
        given = arguments_for(shape, "cuda")
        waited = waits(lambda given=given: call(timed_route(op, "stock"), given))
        assert stock.installed().waits(shape) <= waited <= stock.installed().may_wait(shape), shape


@on_gpu(lambda spec: not (spec.waits and OPS[spec.op].leaves_flaws_to_stock))
@pytest.mark.parametrize("mode", ["warn", "error"])
@pytest.mark.filterwarnings("ignore:Synchronization debug mode", "error:called a synchronizing")
def test_the_sync_debug_mode_finds_no_wait(spec, mode, outcomes):
    shapes = problems(spec, [(3, 6), (24, 18), (130, 6), (530, 2)])
    if not shapes:
        pytest.skip("a program never gets this route")
    inputs = [arguments_for(shape, "cuda") for shape in shapes]
    with autotune.enable(for_spec(spec), force=True, signs="any"):
        torch.cuda.set_sync_debug_mode(mode)
        try:
            with ThreadPoolExecutor(1) as new_thread:  # which has handles and queues to make
                new_thread.submit(lambda: [call(spec, given) for given in inputs]).result()
        finally:
            torch.cuda.set_sync_debug_mode("default")
    assert outcomes() == Counter({spec.name: len(shapes)})


@on_gpu()
def test_a_side_stream(spec, both):
    def on_side_stream():
        with torch.cuda.stream(torch.cuda.Stream()):
            call(spec, arguments(spec))
            torch.cuda._sleep(20_000_000)  # a route on another stream would read the input before it exists
            return call(spec, arguments(spec, seed=2))[0].cpu()

    assert_same(*both(on_side_stream))


def captured(function):
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        answer = function()
    return graph, answer


@on_gpu(lambda spec: spec.capturable)
def test_a_graph_replays_on_new_input(spec, outcomes):
    given, later = arguments(spec), arguments(spec, seed=2)
    with autotune.enable(for_spec(spec), force=True, signs="any"):
        call(spec, given)
        graph, answer = captured(lambda: call(spec, given))
    assert outcomes() == {spec.name: 2}
    for held, new in zip(given, later, strict=True):
        if isinstance(held, torch.Tensor):
            held.copy_(new)
    graph.replay()
    assert_same(answer, call(spec, later))


def test_the_state_is_not_probed_during_capture(outcomes, monkeypatch):
    monkeypatch.setattr(states, "_readings", {})
    matrices = arguments_for(problem("inv", 3, 4), "cuda")[0]
    with autotune.enable(forcing("inv", "fused_thread", {"gpu": "?"}), force=True):
        torch.linalg.inv_ex(matrices)
    assert not states._readings
    with autotune.enable(forcing("inv", "fused_thread", {"gpu": "?"}, slow="fused_warp"), force=True):
        captured(lambda: torch.linalg.inv_ex(matrices))
        assert not states._readings
        torch.linalg.inv_ex(matrices)
        reading = states._readings[0]
        torch.linalg.inv_ex(matrices)
    assert states._readings[0] is reading
    assert outcomes()["fused_thread"] + outcomes()["fused_warp"] == 4


def test_a_preference_that_the_program_set_is_kept(outcomes):
    matrices = arguments_for(problem("inv", 3, 4), "cuda")[0]
    with autotune.enable(forcing("inv", "fused_thread", {"gpu": "?"}), force=True):
        torch.backends.cuda.preferred_linalg_library("cusolver")
        try:
            torch.linalg.inv(matrices)
        finally:
            torch.backends.cuda.preferred_linalg_library("default")
    assert outcomes() == {"the program has set a preferred library": 1}


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
@on_gpu()
def test_a_second_device(spec, both):
    given = changed(arguments(spec), lambda x: x.to("cuda:1"))
    assert_same(*both(lambda: call(spec, given)))
    assert torch.cuda.current_device() == 0


def in_new_process(code, *words):
    start = (
        "import sys, warnings, torch, autotune\nwarnings.simplefilter('error', autotune.AutotuneWarning)\n"
        "from tests.runtime.counting import start_counting\n"
    )
    command = [sys.executable, "-c", start + textwrap.dedent(code), *map(str, words)]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return done


@pytest.fixture
def own_table(tmp_path):
    """In the data directory, as after a sweep of this machine."""

    def make(route, op="inv"):
        described = {"gpu": torch.cuda.get_device_name(), "torch": torch.__version__}
        table = forcing(op, route, described)
        # A table that had not judged our kernels would leave those calls to the shipped ones.
        entries = {pair: replace(e, routes=tuple(routes_of(op, "cuda"))) for pair, e in table.entries.items()}
        return saved(replace(table, entries=entries), tmp_path / "data/linalg-autotune/runs/own")

    return make


def test_a_script_may_fork_after_enable_and_a_thread_may_come_first(own_table):
    code = """
        import ctypes, os, threading
        outcomes = start_counting()
        assert autotune.enable().tables[0] == sys.argv[1]
        NOT_INITIALISED, count = 3, ctypes.c_int()
        assert ctypes.CDLL("libcuda.so.1").cuDeviceGetCount(ctypes.byref(count)) == NOT_INITIALISED
        if child := os.fork():
            sys.exit(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
        matrices, answers = 2 * torch.eye(3, device="cuda"), []
        thread = threading.Thread(target=lambda: answers.append(torch.linalg.inv(matrices)))
        thread.start(), thread.join()
        assert answers[0].sum() == 1.5 and outcomes() == {"fused_thread": 1}, outcomes()
    """
    assert "CUDA" not in in_new_process(code, own_table("fused_thread")).stderr


def test_a_route_that_is_not_set_up_leaves_a_capture_to_stock(own_table):
    code = """
        matrices, graph = 2 * torch.eye(3, device="cuda").repeat(4, 1, 1), torch.cuda.CUDAGraph()
        torch.linalg.inv_ex(matrices)
        outcomes = start_counting()
        autotune.enable()
        with warnings.catch_warnings(record=True) as caught, torch.cuda.graph(graph):
            warnings.simplefilter("always")
            inverse = torch.linalg.inv_ex(matrices).inverse
        assert "before the capture" in str(caught[0].message)
        graph.replay()
        assert inverse.sum() == 6 == torch.linalg.inv(matrices).sum()
        assert outcomes() == {"a CUDA graph is being captured": 1, "fused_thread": 1}, outcomes()
    """
    in_new_process(code, own_table("fused_thread"))


@pytest.mark.parametrize("table", ["", "portable"])
@pytest.mark.parametrize(
    ("function", "warmed", "then"),
    [
        ("linalg.cholesky_ex", (8, 64), (1, 64)),
        ("linalg.cholesky_ex", (2, 200), (600, 200)),
        ("linalg.lu_factor_ex", (8, 8), (1, 8)),
        ("linalg.inv_ex", (64, 3), (64, 12)),
    ],
)
def test_a_warm_up_on_a_route_also_prepares_stock_for_a_capture(function, warmed, then, table):
    code = f"""
        warnings.simplefilter("ignore", autotune.AutotuneWarning)
        def identities(batch, n):
            return torch.eye(n, device="cuda").repeat(batch, 1, 1)
        autotune.enable(sys.argv[1] or None, learn=False)
        torch.{function}(identities{warmed})
        given, graph = identities{then}, torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            answer = torch.{function}(given)[0]
        graph.replay()
        assert torch.equal(answer, given)
    """
    in_new_process(code, table)


@on_gpu(lambda spec: spec.op in ("inv", "solve") and spec.library == FUSED)
@pytest.mark.parametrize("dtype", DTYPES)
def test_equal_rows_and_columns_are_found_nine_tenths_as_often_as_by_stock(spec, dtype, both):
    generator, counts = torch.Generator().manual_seed(0), {}
    for shape, side in product(
        problems(spec, [(3, 96), (6, 96), (20, 96), (60, 96), (140, 96)], dtype), (1, 2)
    ):
        for largest in (2, 9):
            whole = torch.randint(-largest, largest + 1, (96, shape.n, shape.n), generator=generator)
            whole.select(side, 1).copy_(whole.select(side, 0 if largest == 2 else shape.n - 1))
            matrices = (whole * (1 + 2j if "complex" in dtype else 1)).to("cuda", getattr(torch, dtype))
            given = [matrices, matrices[..., :1]][: len(OPS[spec.op].inputs)]
            function = getattr(torch.linalg, f"{spec.op}_ex")
            infos = both(lambda function=function, given=given: function(*given).info)
            counts[shape.n, ("rows", "columns")[side - 1], largest] = [int(i.count_nonzero()) for i in infos]
    for kind in ("rows", "columns"):
        own, stocks = map(sum, zip(*(pair for key, pair in counts.items() if kind in key), strict=True))
        print(f"{spec.label} {dtype}, equal {kind}: {own}, and stock {stocks}")
        assert own >= 0.9 * stocks > 0, counts


def test_a_route_that_runs_out_of_memory_leaves_the_call_to_stock(own_table):
    code = """
        matrices = (2 * torch.eye(2, device="cuda")).repeat(2**23, 1, 1)
        torch.linalg.inv_ex(matrices[:2])
        outcomes = start_counting()
        autotune.enable()
        torch.cuda.empty_cache()
        torch.cuda.set_per_process_memory_fraction(0.25e9 / torch.cuda.mem_get_info()[1])
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            for _ in range(2):
                try:
                    torch.linalg.inv_ex(matrices)
                    sys.exit("there was room")
                except torch.OutOfMemoryError:
                    pass
        assert ["ran out of memory" in str(warning.message) for warning in caught] == [True], caught
        assert torch.linalg.inv(matrices[:2]).sum() == 2
        assert outcomes() == {"fused_thread ran out of memory": 2, "fused_thread": 1}, outcomes()
    """
    in_new_process(code, own_table("fused_thread"))


@pytest.mark.whole_gpu
def test_routes_come_back_once_memory_is_free_again():
    done = in_new_process("from tests.runtime import short_of_memory; short_of_memory.main()")
    assert "ran out of memory" in done.stdout


@pytest.mark.parametrize(
    ("op", "route"),
    [("qr", "cusolver_8_streams"), ("cholesky_inverse", "magma_kept_queue"), ("inv", "fused_block")],
)
def test_the_state_after_a_routes_first_call_is_still_fast(op, route, own_table):
    code = """
        from autotune.gpu import states
        matrices = torch.eye(200, device="cuda").repeat(4, 1, 1)
        function = getattr(torch.linalg, sys.argv[3], torch.cholesky_inverse)
        function(matrices)
        assert autotune.cure()
        outcomes = start_counting()
        autotune.enable()
        function(matrices)
        assert outcomes() == {sys.argv[2]: 1}, outcomes()
        assert states._allocator(0).probe()[0] == "fast"
    """
    in_new_process(code, own_table(route, op), route, op)


def test_the_cure_brings_the_state_back():
    code = """
        from autotune.gpu import states
        assert autotune.cure() and states._allocator(0).pin("slow")
        states._allocator.cache_clear()  # or it would only free what it holds
        assert autotune.cure("cuda:0") and states.recent(0) == states._allocator(0).probe()[0] == "fast"
        with warnings.catch_warnings(record=True) as caught, torch.cuda.graph(torch.cuda.CUDAGraph()):
            warnings.simplefilter("always")
            assert not autotune.cure()
        assert "being captured" in str(caught[0].message)
    """
    in_new_process(code)


@pytest.mark.parametrize("op", ["inv", "lu_factor", "cholesky"])
def test_soak(op):
    """A missed wait shows once in tens of thousands of calls. Inputs alternate, so stale memory is wrong."""
    spec = timed_route(op, "cusolver_8_streams")
    route = routes.load(spec).call
    inputs = [arguments_for(problem(op, spec.limits.n.low, 2), "cuda", seed) for seed in range(5)]
    expected = [call(spec, given)[0] for given in inputs]
    errors = expected[0].new_empty(500, *expected[0].shape)
    turns = list(zip(inputs * 100, expected * 100, errors, strict=True))
    for _ in range(200):
        infos = []
        for given, right, error in turns:
            answer = route(*given)
            torch.sub(answer[0], right, out=error)
            infos.append(answer[-1])
        assert errors.abs().max() < 1e-5
        assert not torch.cat(infos).any()
