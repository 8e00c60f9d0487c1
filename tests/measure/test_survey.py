"""What a sweep finds out before it times anything, and what the planner then leaves out."""

from dataclasses import replace

import pytest
import torch

from autotune.analysis.options import FitOptions
from autotune.core.measurements import NO_MAGMA, SENTINEL, Machine, Unavailable
from autotune.core.names import DTYPES, MAGMA, PREFERENCES
from autotune.fit.tables import fit
from autotune.measure import checked_problems, magma_reach, survey, tracing
from autotune.measure.bench import Bench
from autotune.ops.cholesky.routes import cpu
from autotune.ops.registry import OPS, routes_of, unknown_route
from autotune.ops.running.routes import Route
from autotune.plan.grid import Grid
from autotune.plan.job import Job
from autotune.plan.plan import Plan
from autotune.runners.live import LiveRunner
from tests import made_up
from tests.ops.inputs import problem
from tests.ops.test_accuracy import from_the_wrong_side

ON_MAGMA = [name for name, spec in routes_of("inv", "cuda").items() if spec.must_run == MAGMA]


@pytest.fixture
def surveyed():
    threads = torch.get_num_threads()
    yield lambda **choices: survey.survey(Bench(Plan(device="cpu", **choices), lambda route: None), ())
    torch.set_num_threads(threads)


def test_our_own_routes_pass_on_this_pytorch(surveyed):
    machine = surveyed(ops=tuple(OPS), dtypes=("float64", "complex64"))
    # On Intel processors MKL overflows on this matrix, and then so does a loop over stock.
    lapack_overflows = torch.linalg.qr(torch.ones(8, 8, dtype=torch.complex64)).R.isnan().any()
    assert (list(machine.unavailable), machine.notes) == (
        ["lapack_loop for qr"] if lapack_overflows else [],
        (),
    )


@pytest.mark.parametrize("op", OPS)
def test_each_route_is_checked_and_traced_in_each_of_its_dtypes(op):
    plan = Plan(ops=(op,), dtypes=DTYPES)
    grid, traced = Grid(plan), tracing.calls_to_trace(plan, ())
    # That one takes only sizes at which stock fails, so there is nothing to compare it with.
    for spec in (spec for spec in plan.specs() if spec.name != "cublas_in_parts"):
        usual = checked_problems.usual(grid, spec)
        due = [
            checked_problems.for_accuracy(grid, spec, usual),
            *([usual] if OPS[op].info_at is not None else []),
            *([[p for p, name in traced if name == spec.name]] if spec.name not in PREFERENCES else []),
        ]
        for problems in due:
            assert {problem.dtype for problem in problems} == set(spec.dtypes), spec.label
            assert all(map(spec.takes, problems))


def test_a_route_of_ours_that_is_inaccurate_on_hard_input_is_left_out(surveyed, monkeypatch):
    monkeypatch.setattr(cpu, "inverse", lambda setup: Route(from_the_wrong_side))
    ((label, why),) = surveyed(ops=("cholesky_inverse",)).unavailable.items()
    assert label == "lapack_triangular for cholesky_inverse"
    assert why.status == "wrong" and why.detail.startswith("on kernel matrices") and "AX − I" in why.detail


@pytest.mark.parametrize("is_approximate", [False, True])
def test_such_a_plug_in_is_left_out_too_unless_it_says_so(is_approximate, surveyed, monkeypatch):
    monkeypatch.setattr("autotune.ops.plugins.function_of", lambda spec: from_the_wrong_side)
    spec = replace(unknown_route("mine", "cholesky_inverse", "cpu"), is_approximate=is_approximate)
    machine = surveyed(ops=("cholesky_inverse",), plugged=(spec,))
    if is_approximate:
        assert not machine.unavailable
        assert machine.notes[0].startswith("mine for cholesky_inverse is less accurate than stock")
    else:
        assert "approximate=True" in machine.unavailable["mine for cholesky_inverse"].detail


def test_a_pytorch_without_kineto_has_no_traces(monkeypatch):
    monkeypatch.setattr(torch._C._autograd, "kineto_available", lambda: False)
    assert tracing.launches_of(None, [(problem("inv", "float32", 4, 2), "stock")]) == {}


@pytest.mark.parametrize(
    ("routines", "lacking", "said"),
    [
        ((), ON_MAGMA[1:], "cannot reach MAGMA, so these routes are not timed: magma, magma_batched"),
        (("getrf",), ["magma_batched", "magma_kept_queue"], "only MAGMA's LU"),
    ],
)
def test_one_message_says_what_magma_lacks_and_the_ways_out(routines, lacking, said, monkeypatch):
    monkeypatch.setattr(magma_reach, "_has", routines.__contains__)
    ignored = (
        {} if routines else {"magma": Unavailable("unsupported", "this PyTorch ran cublas in its place")}
    )
    reasons, (message,) = magma_reach.explained(
        Plan(routes=("cusolver", *ON_MAGMA)), ignored | dict.fromkeys(lacking, NO_MAGMA)
    )
    assert set(reasons.values()) == {NO_MAGMA}
    assert all(words in message for words in (said, "[magma]", "--magma"))
    assert ("thresholds.json gets no rules" in message) == (not routines)


def test_a_whole_magma_needs_no_message(monkeypatch):
    monkeypatch.setattr(magma_reach, "_has", lambda routine: True)
    ignored = {"magma for cholesky": Unavailable("unsupported", "this PyTorch ran cusolver in its place")}
    assert magma_reach.explained(Plan(ops=("inv", "cholesky")), ignored) == (ignored, [])


class WithoutMagma(made_up.Runner):
    def identify(self, deadline):
        lacking = dict.fromkeys(ON_MAGMA, NO_MAGMA)
        return replace(super().identify(deadline), unavailable=lacking, notes=("It has no MAGMA.",))


def test_without_magma_no_history_is_timed_and_there_is_still_a_table(tmp_path):
    run = made_up.sweep(tmp_path, WithoutMagma(), budget_s=60)
    assert {cell.history for cell in run.cells} == {"pinned:fast"}
    assert SENTINEL not in {cell.use for cell in run.cells}
    fitted = fit(run, FitOptions())
    assert fitted.tables["dispatch"].choose("inv", "float32", 32, 4) == "fused_block"
    assert [note for note in fitted.notes if "MAGMA" in note] == ["It has no MAGMA."]


@pytest.mark.parametrize("slowdown", [1, 2])
def test_without_magma_a_plug_in_gets_the_histories_only_if_it_feels_the_state(slowdown, tmp_path):
    def time(shape, route, state, effect):
        return 100 * (slowdown if (route, state) == ("mine", "slow") else 1)

    plugged = (unknown_route("mine", "inv", "cuda"),)
    run = made_up.sweep(tmp_path, WithoutMagma(time=time), budget_s=60, plugged=plugged)
    assert ("fresh" in {cell.history for cell in run.cells}) == (slowdown > 1)


def test_the_magma_preference_is_not_tried_where_this_release_loops():
    runner = LiveRunner(Plan(), 0.0, workers=1)
    try:
        runner.adopt(Machine("old", {"torch": "2.10.0+cu128"}))
        (cell,) = runner.run(Job(problem("inv", 2, 2**20), ("magma",), "pinned"), deadline=0)
    finally:
        runner.close()
    assert (cell.status, "one at a time" in cell.note) == ("unsupported", True)
