"""Turning a table on and off, and what the kernels do when a route cannot run."""

import contextlib
import warnings
from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch

import autotune
from autotune import AutotuneWarning
from autotune.core.problem import Problem
from autotune.core.spans import Span
from autotune.errors import CAPTURING, LeftToStockError, PastLimitError
from autotune.gpu import states
from autotune.native import library
from autotune.ops.cholesky.routes import cpu as cholesky_routes
from autotune.ops.lu.routes import cpu
from autotune.ops.registry import OPS, timed_route
from autotune.ops.running import routes
from autotune.ops.running.routes import Route
from autotune.ops.triangular.routes import cpu as triangular_routes
from autotune.runtime import attempts, backends, dispatcher, router, selection, switch, tally
from autotune.runtime.calls import CallReader
from autotune.runtime.choices import Chooser
from autotune.runtime.stock_calls import StockCalls
from tests.ops.inputs import arguments
from tests.runtime.calls import Passing
from tests.runtime.tables import forcing
from tests.values import range_of

TABLE = forcing("inv", "lapack_solve")
SMALL = range_of(Span(2, 3), Span(1, 100), 10**6, 10**6)
MATRICES = 2 * torch.eye(3).repeat(4, 1, 1)


def invert(matrices=MATRICES):
    assert torch.equal(torch.linalg.inv(matrices), matrices / 4)


def registered():
    return [torch._C._dispatch_dump(f"aten::{op.operators[0].name}") for op in OPS.values()]


@pytest.mark.filterwarnings("error")
def test_both_may_be_called_twice_and_disable_undoes_all(outcomes):
    before = registered()
    for _ in range(2):
        autotune.enable(TABLE)
    invert()
    torch.inverse(MATRICES), MATRICES.inverse(), torch.linalg.inv_ex(MATRICES)
    assert sum(now != then for now, then in zip(registered(), before, strict=True)) == 1
    for _ in range(2):
        autotune.disable()
    invert()
    assert outcomes() == {"lapack_solve": 4}
    assert registered() == before


def test_a_block_goes_back_to_what_was_on_even_after_an_error(outcomes):
    with autotune.enable(TABLE):
        with pytest.raises(KeyError), autotune.enable(forcing("inv", "lapack_triangular")):
            invert()
            raise KeyError
        invert()
    invert()
    assert outcomes() == {"lapack_solve": 1, "lapack_triangular": 1}


def test_a_table_that_is_refused_leaves_the_last_one_on(outcomes):
    autotune.enable(TABLE)
    for wrong, cause in (
        (replace(TABLE, kind="thresholds"), "dispatch.json"),
        ("none", "Cannot read"),
        (3, "no table"),
    ):
        with pytest.raises(autotune.AutotuneError, match=cause):
            autotune.enable(wrong)
    invert()
    assert outcomes() == {"lapack_solve": 1}


def test_an_op_without_a_gain_is_not_taken_over():
    before = registered()
    autotune.enable(forcing("inv", "stock"))
    assert registered() == before


@pytest.mark.filterwarnings("ignore:The table chooses from_a_file")
def test_calls_that_are_passed_on_have_their_reasons(outcomes):
    with autotune.enable(forcing("inv", "from_a_file", covered=SMALL)):
        invert()
        invert(2 * torch.eye(5))
    with autotune.enable(forcing("lu_factor", "lapack_loop")):
        torch.linalg.lu_factor(MATRICES.repeat(3, 1, 1))
        torch.linalg.lu_factor(MATRICES[:, :2])
    assert set(outcomes()) == {
        "neither this release nor a plug-in has a route from_a_file",
        "outside the table's range",
        "past the limits of lapack_loop",
        "not square matrices",
    }


@pytest.fixture
def clock(monkeypatch):
    now = [100.0]
    monkeypatch.setattr(attempts, "time", SimpleNamespace(monotonic=lambda: now[0]))
    return now


def test_a_route_that_keeps_failing_is_tried_ever_more_rarely_and_comes_back(monkeypatch, clock, outcomes):
    tries, is_broken = [], [True]

    def fickle(matrices):
        tries.append(clock[0] - 100)
        if is_broken[0]:
            raise RuntimeError("CUSOLVER_STATUS_INTERNAL_ERROR")
        return torch.linalg.inv_ex(matrices)

    monkeypatch.setattr(cpu, "solve", lambda setup: Route(fickle))
    with autotune.enable(TABLE), pytest.warns(AutotuneWarning, match="until it works again") as caught:
        for clock[0] in range(100, 120):
            invert()
        assert tries == [0, 1, 3, 7, 15]
        is_broken[0], clock[0] = False, 131
        invert(), invert()
    assert (len(caught), outcomes()) == (1, {"lapack_solve failed": 20, "lapack_solve": 2})


def test_any_failure_while_memory_is_short_costs_only_that_call(monkeypatch, clock, outcomes):
    errors = [RuntimeError("CUBLAS_STATUS_NOT_INITIALIZED")]

    def load(setup):
        if errors:
            raise errors.pop()
        return Route(torch.linalg.inv_ex)

    monkeypatch.setattr(cpu, "solve", load)
    monkeypatch.setattr(backends.Cpu, "is_short_of_memory", lambda self, index: not errors)  # after the load
    with autotune.enable(TABLE), pytest.warns(AutotuneWarning, match="ran out of memory"):
        invert()
        monkeypatch.setattr(backends.Cpu, "is_short_of_memory", lambda self, index: False)
        invert()
    assert outcomes() == {"lapack_solve ran out of memory": 1, "lapack_solve": 1}


def test_a_route_that_cannot_load_warns_once(monkeypatch, clock, outcomes):
    tries = []

    def missing(setup):
        tries.append(setup)
        raise OSError("libmagma.so: no such file")

    monkeypatch.setattr(cpu, "solve", missing)
    with autotune.enable(TABLE), pytest.warns(AutotuneWarning, match="libmagma.so") as caught:
        invert(), invert(), invert(MATRICES[0])
    assert (len(caught), len(tries), outcomes()) == (1, 1, {"lapack_solve failed": 3})


@pytest.mark.parametrize(
    ("error", "warned", "reason"),
    [
        (torch.OutOfMemoryError(), 1, "lapack_solve ran out of memory"),
        (RuntimeError("CUBLAS_STATUS_ALLOC_FAILED"), 1, "lapack_solve ran out of memory"),
        (
            RuntimeError("called a synchronizing CUDA operation"),
            0,
            "lapack_solve would wait, and the sync debug mode forbids it",
        ),
        (LeftToStockError(CAPTURING), 1, "a CUDA graph is being captured"),
        (PastLimitError(), 0, "past the limits of lapack_solve on this card"),
    ],
)
def test_a_passing_failure_costs_only_that_call(error, warned, reason, monkeypatch, outcomes):
    def picky(matrices):
        if matrices.dim() > 2:
            raise error
        return torch.linalg.inv_ex(matrices)

    monkeypatch.setattr(cpu, "solve", lambda setup: Route(picky))
    with autotune.enable(TABLE), warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        invert(), invert(), invert(MATRICES[0])
    assert (len(caught), outcomes()) == (warned, {reason: 2, "lapack_solve": 1})


def test_the_state_is_read_only_where_the_choices_differ(monkeypatch, outcomes):
    readings = ["slow", "fast", "any"]
    monkeypatch.setattr(backends.Cpu, "state", lambda self, index: readings.pop(0))
    with autotune.enable(TABLE):
        invert()
    assert len(readings) == 3
    with autotune.enable(forcing("inv", "lapack_triangular", slow="stock")):
        invert(), invert(), invert()
    assert outcomes() == {"lapack_solve": 1, "lapack_triangular": 2, "the table chooses stock": 1}


def test_each_device_gets_its_own_cards_table_or_none():
    class ThreeCards(backends.Cpu):
        name = "cuda"

        def describe(self, index):
            return {"gpu": "ABC"[index]}

    tables = [
        forcing("inv", route, {"gpu": card}) for card, route in (("A", "fused_warp"), ("B", "fused_thread"))
    ]
    chosen = selection.Selection(tuple(map(selection.load, tables)))
    chooser = Chooser(ThreeCards(), chosen, tally.Tally())
    with pytest.warns(AutotuneWarning, match="GPU 2 stays on stock.*this one is C") as caught:
        choices = [chooser.choose(Problem("inv", "float32", 4, 4), index) for index in (0, 1, 2, 2)]
    assert [choice.line.route for choice in choices] == ["fused_warp", "fused_thread", "", ""]
    assert (len(caught), choices[1].target.index) == (1, 1)


def test_a_route_runs_with_its_tensors_device_current(monkeypatch):
    current = [0]

    def exchange(index):
        current[0], before = index, current[0]
        return before

    monkeypatch.setattr(torch._C, "_cuda_getDevice", lambda: current[0], raising=False)
    monkeypatch.setattr(torch.cuda, "_exchange_device", exchange)
    monkeypatch.setattr(torch.cuda, "_maybe_exchange_device", exchange)
    backend = backends.Cuda()
    backend._thread.has_context = True
    assert (backend.run(1, lambda: current[0], ()), current[0]) == (1, 0)


def test_the_probe_is_rare_and_its_failure_stops_no_call(monkeypatch):
    probes, now = [], [0.0]

    @contextlib.contextmanager
    def ready(index):
        if not now[0]:
            raise ImportError("no bindings")
        yield SimpleNamespace(probe=lambda: probes.append(now[0]) or ("slow", 70.0))

    monkeypatch.setattr(states, "_unless_capturing", ready)
    monkeypatch.setattr(states, "_readings", {})
    monkeypatch.setattr(states, "time", SimpleNamespace(monotonic=lambda: now[0]))
    seen = []
    for now[0] in (0, 59, 61, 100, 122):
        seen.append(backends.Cuda().state(0))
    assert (seen, probes) == (["any", "any", "slow", "slow", "slow"], [61, 122])


def test_remembered_choices_are_bounded(monkeypatch, outcomes):
    monkeypatch.setattr(router, "MAX_CHOICES", 2)
    with autotune.enable(TABLE):
        for n in (1, 2, 3, 4, 5, 1):
            invert(2 * torch.eye(n))
        assert len(switch.process.rerouting.devices["cpu"].routers["linalg_inv_ex"]._choices) <= 2
    assert outcomes() == {"lapack_solve": 6}


@pytest.mark.parametrize("op", OPS)
def test_both_ways_to_stock_give_its_answer(op):
    given, operator = arguments(op), OPS[op].operators[0]
    reader = CallReader(OPS[op], operator)
    expected = routes.load(timed_route(op, "stock")).call(*given)
    given, keywords = reader.as_call(given)
    keywords |= {"driver": "gels"} if op == "lstsq" else {}
    ways = StockCalls(OPS[op], operator, "CPU", reader)
    for way in (ways.holding_gil, ways.releasing_gil):
        torch.testing.assert_close(way(*given, **keywords), expected, atol=0, rtol=0, check_stride=True)


def test_a_call_that_no_table_has_a_route_for_takes_the_fast_path(monkeypatch):
    monkeypatch.setenv(library.SWITCH, "python")
    only_double = replace(
        TABLE, entries={("inv", "float64"): replace(TABLE.entries["inv", "float64"], range=SMALL)}
    )
    taken = []
    monkeypatch.setattr(switch.process, "tally", tally.Tally())
    monkeypatch.setattr(
        cpu, "solve", lambda setup: Route(lambda x: taken.append(x) or torch.linalg.inv_ex(x))
    )
    with autotune.enable(only_double):
        for matrices in (MATRICES, MATRICES.double(), 2 * torch.eye(5)) * 2:
            invert(matrices)
        with pytest.raises(torch.linalg.LinAlgError):
            torch.linalg.inv_ex(torch.zeros(5, 5), check_errors=True)
        assert list(switch.process.rerouting.devices["cpu"].routers["linalg_inv_ex"]._fast_paths) == [
            ((4, 3, 3), torch.float32, (), ()),
            ((5, 5), torch.float32, (), ()),
        ]
    assert [matrices.dtype for matrices in taken] == [torch.float64] * 2


def test_errors_come_through_stock_holding_the_gil_unchanged():
    errors = []
    for way in (torch.linalg.inv_ex, dispatcher.stock_holding_gil("linalg_inv_ex", "CPU")):
        for matrices, options in ((MATRICES.long(), {}), (0 * MATRICES, {"check_errors": True})):
            with pytest.raises(RuntimeError) as caught:
                way(matrices, **options)
            errors.append((caught.type, str(caught.value)))
    assert errors[:2] == errors[2:]


def test_a_fast_path_serves_only_the_options_that_it_was_made_for(monkeypatch, outcomes):
    def specialised(factor, upper, varying):
        return lambda factor: torch.cholesky_inverse(factor, upper, out=factor.new_empty(0))

    route = Route(torch.cholesky_inverse, specialised=specialised)
    monkeypatch.setattr(cholesky_routes, "inverse", lambda setup: route)
    factor = torch.tensor([[2.0, 1.0], [0.5, 3.0]])
    expected = [torch.cholesky_inverse(factor, upper) for upper in (True, False)] * 2
    with autotune.enable(forcing("cholesky_inverse", "lapack_triangular")):
        got = [torch.cholesky_inverse(factor, upper) for upper in (True, False) * 2]
    torch.testing.assert_close(got, expected)
    assert outcomes() == {"lapack_triangular": 4}


def test_a_fast_path_for_two_tensors_serves_only_its_own_keywords_and_dtypes(monkeypatch, outcomes):
    loaded, short = triangular_routes.reflected(None), []

    def specialised(factor, rhs, *rest, varying):
        return lambda *tensors: short.append(rest) or torch.zeros(())

    monkeypatch.setattr(
        triangular_routes, "reflected", lambda setup: Route(loaded.call, specialised=specialised)
    )
    forms = [
        {"upper": True},
        {"upper": False},
        {"upper": True, "left": False},
        {"upper": True, "unitriangular": True},
    ]
    with autotune.enable(forcing("solve_triangular", "lapack_reflected")):
        for keywords in forms * 2:
            torch.linalg.solve_triangular(MATRICES, MATRICES, **keywords)
        torch.linalg.solve_triangular(MATRICES, MATRICES.double(), upper=True)
    assert short == [(True,), (False,), (True, False, False), (True, True, True)]
    assert outcomes() == {"lapack_reflected": 8, "the arguments do not go together": 1}


def test_a_fast_path_to_stock_keeps_the_other_arguments(monkeypatch):
    monkeypatch.setenv(library.SWITCH, "python")
    monkeypatch.setattr(switch.process, "tally", tally.Tally())
    factor = MATRICES + torch.ones(3, 3).tril()

    def calls():
        solved = torch.linalg.solve_triangular(factor, MATRICES, upper=False, left=False)
        return solved, torch.cholesky_solve(MATRICES, factor, True)

    entries = (
        forcing("solve_triangular", "lapack_loop").entries | forcing("cholesky_solve", "lapack_loop").entries
    )
    expected = calls()
    with autotune.enable(
        replace(TABLE, entries={pair: e for pair, e in entries.items() if pair[1] == "float64"})
    ):
        torch.testing.assert_close([calls(), calls()], [expected] * 2, atol=0, rtol=0)
        routers = switch.process.rerouting.devices["cpu"].routers.values()
        assert [len(router._fast_paths) for router in routers] == [1, 1]


@pytest.mark.parametrize("op", OPS.values(), ids=OPS)
def test_an_op_says_whether_it_gets_negated_views(op):
    assert op.gets_negated_views == torch._C._dispatch_has_kernel_for_dispatch_key(
        f"aten::{op.operators[0].name}", "Negative"
    )


def test_a_conjugated_view_is_offered_before_it_is_copied_unless_a_mode_comes_between():
    view, offered = (MATRICES * (1 + 1j)).mH, []
    expected = torch.linalg.det(view)
    kernel = dispatcher.before_that_copy(
        "_linalg_det", "CPU", lambda x: offered.append((x.is_conj(), x.is_neg()))
    )
    undo = dispatcher.override({("_linalg_det", dispatcher.CONJUGATE): kernel})
    try:
        got = [torch.linalg.det(view), torch.linalg.det(torch._neg_view(-view.conj()).conj())]
        with Passing():
            got.append(torch.linalg.det(view))
    finally:
        undo()
    torch.testing.assert_close(got, [expected] * 3)
    assert offered == [(True, False), (False, False)]  # a negated view has been copied by then


def test_an_old_pytorch_stays_on_stock(monkeypatch, outcomes):
    monkeypatch.delattr(torch.library, "get_kernel")
    with pytest.warns(AutotuneWarning, match="2.9"):
        assert autotune.enable(TABLE).tables == ()
    invert()
    assert not outcomes()


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU")
def test_without_a_gpu_it_says_so_once():
    with pytest.warns(AutotuneWarning, match="stays on stock.*autotune sweep") as caught:
        assert [autotune.enable().tables for _ in range(2)] == [(), ()]
    assert len(caught) == 1
    with pytest.warns(AutotuneWarning, match="not brought to the fast state.*no NVIDIA GPU"):
        assert autotune.cure() is False


def test_a_specialised_route_takes_the_fast_path_while_it_may(monkeypatch, outcomes):
    ways, ready, failing = [], [True], []

    def short(matrices):
        if failing:
            raise failing.pop()
        return ways.append("short") or cpu.lu_solve(None).call(matrices)

    long = Route(
        lambda x: ways.append("long") or torch.linalg.inv_ex(x), specialised=lambda x, varying: short
    )
    monkeypatch.setattr(cpu, "solve", lambda setup: long)
    monkeypatch.setattr(backends.Cpu, "is_ready_for", lambda *place: lambda matrices: ready[0])
    with autotune.enable(TABLE):
        invert(), invert(), invert(MATRICES[0]), torch.linalg.inv_ex(MATRICES, check_errors=True)
        ready[0] = False
        invert()
        ready[0], failing[:] = True, [MemoryError()]
        invert(), invert()
    assert ways == ["long", "short", "long", "long", "long", "long", "short"]
    assert outcomes() == {"lapack_solve": 7}
