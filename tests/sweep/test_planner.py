from collections import Counter
from dataclasses import replace
from itertools import chain, islice
from statistics import mean

import pytest

from autotune import load_table
from autotune.analysis.effect import Sentinels
from autotune.analysis.options import FitOptions
from autotune.core.axes import NRHS, UPPER
from autotune.core.names import FUSED, PREFERENCES, REAL_DTYPES
from autotune.core.spans import Span
from autotune.core.table import Range
from autotune.errors import UsageError
from autotune.fit.tables import fit, table_alone
from autotune.ops.registry import routes_of, timed_route
from autotune.plan.grid import Grid
from autotune.plan.plan import Plan
from autotune.report import handles
from autotune.storage import measurements_file
from autotune.sweep.doubt import corners, doubt, least_sure_first
from tests import made_up
from tests.runtime.tables import portable


def problems(run, use):
    return {cell.problem for cell in run.cells if cell.use == use}


def test_the_default_range_is_covered_and_not_passed(simulated_run):
    covered = Range.of(problems(simulated_run, "fit"))
    assert (str(covered.box.n), str(covered.box.batch)) == ("2–2048", "1–16777216")
    assert tuple(covered.largest.values()) == (9 * 2**24, 2**35)


def test_no_route_is_timed_past_its_limits(simulated_run):
    specs = routes_of("inv", "cuda")
    assert {cell.route for cell in simulated_run.cells} == {
        *PREFERENCES,
        "fused_thread",
        "fused_warp",
        "fused_block",
        "blocked",
    }
    assert all(cell.problem in specs[cell.route].limits for cell in simulated_run.cells)


def test_a_route_that_no_table_can_choose_is_timed_only_if_it_is_named():
    assert "cublas_getri" not in Plan().routes_for("inv")
    assert set(Plan(routes=("cublas_getri",)).routes_for("inv")) == {"stock", "cublas_getri"}
    for_a_patch = {"cusolver", "magma", "cublas_batched", "cusolver_loop", "magma_batched"}
    assert for_a_patch < set(Plan(ops=("lu_factor",)).routes_for("lu_factor")) - {"magma_kept_queue"}


def test_named_histories_time_only_the_preferences_on_sentinels(simulated_run):
    named = [cell for cell in simulated_run.cells if not cell.pinned]
    assert {cell.history for cell in named} >= {
        "fresh",
        "created",
        "used",
        "destroyed",
        "threads",
        "allocated",
    }
    assert {(cell.route, cell.use) for cell in named} == {(r, "sentinel") for r in PREFERENCES}


def test_only_routes_that_feel_the_state_are_timed_in_both(simulated_run):
    slow = {cell.route for cell in simulated_run.cells if cell.state == "slow" and cell.use != "sentinel"}
    assert slow == {"stock", "magma"}


def test_a_cliff_between_grid_points_is_found(simulated_run):
    sizes = {problem.n for problem in problems(simulated_run, "fit")}
    assert {made_up.CLIFF_N, made_up.CLIFF_N + 1} <= sizes


def test_it_ends_on_unseen_shapes(simulated_run):
    scored = problems(simulated_run, "score")
    assert min(Counter(problem.dtype for problem in scored)[dtype] for dtype in REAL_DTYPES) >= 100
    assert not scored & problems(simulated_run, "fit")
    assert simulated_run.cells[-1].use == "score"


@pytest.mark.slow
def test_with_time_to_spare_it_scores_200_shapes(tmp_path):
    assert len(problems(made_up.sweep(tmp_path, budget_s=400, dtypes=("float32",)), "score")) == 200


def test_no_cell_is_recorded_twice(simulated_run):
    keys = [(c.problem, c.route, c.history, c.round) for c in simulated_run.cells]
    assert len(set(keys)) == len(keys)


@pytest.mark.parametrize("budget", [30, 60, 300])
def test_the_budget_is_kept_and_the_table_is_whole(tmp_path, budget):
    runner = made_up.Runner()
    run = made_up.sweep(tmp_path, runner, budget_s=budget)
    assert runner.now <= budget - Plan(budget_s=budget).fit_reserve_s
    assert measurements_file.read(tmp_path).cells == run.cells
    for dtype in REAL_DTYPES:
        assert str(Range.of(p for p in problems(run, "fit") if p.dtype == dtype).box.n) == "2–2048"
    assert (len({cell.history for cell in run.cells if not cell.pinned}) < 9) == (budget < 300)


def test_more_handles_are_tried_until_one_count_is_slow(tmp_path):
    run = made_up.sweep(tmp_path, made_up.Runner(slow_histories=("handles:8",)), sizes=(8,), batches=(1,))
    histories = {cell.history for cell in run.cells}
    assert "handles:8" in histories
    assert "handles:12" not in histories


def test_a_machine_without_the_effect_says_so_and_gets_one_set_of_rules(tmp_path):
    run = made_up.sweep(tmp_path, made_up.Runner(effect=False), budget_s=60)
    assert not any(cell.state == "slow" and cell.use == "fit" for cell in run.cells)
    assert "shows no handle effect" in handles.verdict(Sentinels(run.cells))
    assert not any(fitted.entry.depends_on_state for fitted in fit(run, FitOptions()).fitted)


def test_a_wrong_declaration_is_caught_on_the_sentinels(tmp_path):
    def time(problem, route, state, effect):
        return made_up.true_time(problem, route, state) * (
            1.4 if (route, state) == ("fused_block", "slow") else 1
        )

    run = made_up.sweep(tmp_path, made_up.Runner(time=time), sizes=(32,), batches=(1,))
    assert Sentinels(run.cells).wrongly_declared() == {"fused_block"}
    assert any((c.route, c.state, c.use) == ("fused_block", "slow", "fit") for c in run.cells)


def test_given_sizes_batches_and_routes_are_kept_to(tmp_path):
    run = made_up.sweep(tmp_path, sizes=(8, 100), batches=(1, 40), routes=("magma",), dtypes=("float64",))
    assert {p.shape for p in problems(run, "fit")} == {(8, 1), (8, 40), (100, 1), (100, 40)}
    assert {(cell.route, cell.problem.dtype) for cell in run.cells} == {
        ("stock", "float64"),
        ("magma", "float64"),
    }


@pytest.mark.slow
def test_histories_get_the_same_grid_and_no_direct_route(tmp_path):
    run = made_up.sweep(tmp_path, histories=("fresh", "threads"), dtypes=("float32",))
    fresh, threads = (
        [c for c in run.cells if c.history == h and c.use == "fit"] for h in ("fresh", "threads")
    )
    assert {cell.problem for cell in fresh} == {cell.problem for cell in threads}
    assert {cell.route for cell in fresh + threads} == set(PREFERENCES)
    tables = fit(run, FitOptions()).tables
    assert [tables["thresholds"].choose("inv", "float32", 96, 32, s) for s in ("fast", "slow")] == [
        "magma",
        "cusolver",
    ]
    assert tables["dispatch"].choose("inv", "float32", 32, 8) == "fused_block"


def test_a_shape_past_the_limit_is_refused(tmp_path):
    with pytest.raises(UsageError, match="past the limit"):
        made_up.sweep(tmp_path, sizes=(4096,), batches=(4096,))


def test_a_wide_sweep_covers_nrhs_both_factors_and_large_lu(wide_fit):
    run = wide_fit.run
    covered = {op: Range.of(p for p in problems(run, "fit") if p.op == op).box for op in made_up.WIDE_OPS}
    assert (str(covered["lu_factor"].n), str(covered["lu_solve"].span(NRHS))) == ("2–8192", "1–2048")
    assert {p.get(UPPER) for p in problems(run, "score") if p.op == "cholesky"} == {False, True}
    assert {p.get(NRHS) == p.n for p in problems(run, "score") if p.op == "lu_solve"} == {False, True}
    assert not problems(run, "score") & problems(run, "fit")
    assert all(timed_route(c.problem.op, c.route).is_worth_timing(c.problem) for c in run.cells)


def test_only_ops_that_feel_the_state_are_timed_in_both(wide_fit):
    cells = wide_fit.run.cells
    assert {c.problem.op for c in cells if c.state == "slow" and c.use == "fit"} == {"lu_factor", "lu_solve"}
    assert {c.problem.op for c in cells if c.history == "threads"} == set(made_up.WIDE_OPS)


def test_given_nrhs_and_the_routes_of_pytorch_are_kept_to(tmp_path):
    run = made_up.sweep(
        tmp_path, ops=("lu_solve",), sizes=(8, 100), batches=(4,), nrhs=(3, 0), routes=("pytorch",)
    )
    assert {(p.n, p.get(NRHS)) for p in problems(run, "fit")} == {(8, 3), (8, 8), (100, 3), (100, 100)}
    assert set(routes_of("lu_solve", "cuda")) - {cell.route for cell in run.cells} == {
        "magma_kept_queue",
        "blocked",
        "fused_thread",
        "fused_block",
    }
    assert "--nrhs 3,n" in Plan(ops=("lu_solve",), nrhs=(3, 0)).flags()


def test_solves_are_traced_only_where_magma_has_kernels_of_its_own():
    traced = Grid(Plan(ops=("lu_solve",))).traced()
    assert {p.get(NRHS) for p in traced if p.n == 1025} == {1, 1024}


@pytest.fixture
def up_to_240(monkeypatch):
    """A portable default with an edge. The shipped one has a kernel for every inverse that a sweep times."""
    table = portable(
        "inv", {"fused_thread": Span(1, 8), "fused_warp": Span(9, 16), "fused_block": Span(17, 240)}
    )
    for module in ("autotune.sweep.planner", "autotune.fit.prior"):
        monkeypatch.setattr(f"{module}.portable_default", lambda: table)
    return table


def test_a_short_sweep_spends_its_time_where_the_portable_default_is_least_sure(tmp_path, up_to_240):
    runner = made_up.Runner()
    made_up.sweep(tmp_path, runner, budget_s=60, dtypes=("float32",))
    assert {job.history for job in runner.jobs} == {"pinned"}
    entry = up_to_240.entries["inv", "float32"]
    first, *finer = Grid(Plan(dtypes=("float32",))).levels()
    timed = [job.problem for job in runner.jobs if job.use == "fit"]
    assert Range.of(timed[:6]) == Range.of(first)
    early, whole = (mean(doubt(entry, p) for p in each) for each in (timed[12:42], [*finer[0], *finer[1]]))
    assert early > whole + 0.15


@pytest.mark.usefixtures("up_to_240")
@pytest.mark.parametrize(("last_win", "expected"), [(240, "fused_block"), (100, "stock")])
def test_a_short_sweeps_fit_follows_the_portable_default_where_its_timings_confirm_it(last_win, expected):
    def times(n, batch, state):
        return {"stock": 100} | ({"fused_block": 30 if n <= last_win else 200} if 17 <= n <= 240 else {})

    run = made_up.imported(times, sizes=(32, 64, 128, 300))
    measured = replace(run, machines=(replace(run.machines[0], origin="measured"),))
    short, long = (
        table_alone(replace(measured, search=s), FitOptions(), "dispatch") for s in ("small", "full")
    )
    assert [table.choose("inv", "float32", 230, 16) for table in (short, long)] == [expected, "stock"]


def test_with_little_time_a_batch_past_our_kernels_still_gets_its_route(tmp_path, monkeypatch):
    monkeypatch.setattr("autotune.analysis.eligibility.Eligibility._refuses", lambda *given: False)

    def time(problem, route, state, effect):
        others = 25 if problem.batch > 1 else 110
        return {"stock": 100, "blocked": 10, "cusolver_8_streams": others}[route]

    class Slow(made_up.Runner):
        def run(self, job, deadline):
            self.now += job.problem.n / 1000 + 0.3
            return super().run(job, deadline)

    choices = {"ops": ("lu_factor",), "routes": ("blocked", "cusolver_8_streams")}
    run = made_up.sweep(tmp_path, Slow(time=time), budget_s=150, **choices)
    table = table_alone(run, FitOptions(), "dispatch")
    for dtype in REAL_DTYPES:
        routes = [
            table.choose("lu_factor", dtype, n, batch) for n, batch in ((2000, 4), (2400, 4), (2400, 1))
        ]
        assert routes == ["blocked", "cusolver_8_streams", "stock"]


@pytest.mark.parametrize(("op", "dtype"), [("eigh", "float64"), ("qr", "complex128")])
def test_a_short_sweep_tries_each_portable_rule_for_a_library_before_it_follows_its_doubt(op, dtype):
    entry = load_table("portable").entries[op, dtype]
    first, *finer = Grid(Plan(ops=(op,), dtypes=(dtype,))).levels()
    rest = list(chain(*finer))
    rules = [
        rule
        for rule in entry.rules["any"]
        if timed_route(op, rule.route).library != FUSED and any(p in rule.box for p in (*first, *rest))
    ]
    early = list(islice(least_sure_first(entry, first, rest), len(corners(first)) + len(entry.rules["any"])))
    assert rules
    assert [rule for rule in rules if not any(problem in rule.box for problem in early)] == []
