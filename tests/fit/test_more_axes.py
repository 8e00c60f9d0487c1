from dataclasses import replace
from itertools import combinations

import pytest

from autotune import load_table
from autotune.analysis import scoring
from autotune.analysis.options import FitOptions
from autotune.core import measurements
from autotune.core.axes import NRHS, UPPER, M
from autotune.core.measurements import merge
from autotune.core.names import DTYPES
from autotune.core.notes import said_once
from autotune.core.problem import Problem
from autotune.fit import baselines
from autotune.fit.tables import fit, table_alone
from autotune.fit.tasks import tasks_in
from autotune.ops.lu.known_rules import PR_185344
from autotune.ops.registry import OPS, timed_route
from autotune.plan.grid import Grid
from autotune.plan.plan import Plan
from autotune.storage import measurements_file, shipped, table_file
from tests import made_up


def dispatch(fitted, op):
    return next(f for f in fitted.fitted if (f.task.kind, f.entry.op) == ("dispatch", op))


@pytest.mark.parametrize(
    ("op", "shape", "route"),
    [
        ("lu_solve", {"n": 100, "batch": 50, "nrhs": 1}, "cublas_batched"),
        ("lu_solve", {"n": 100, "batch": 50, "nrhs": 100}, "triangular"),
        ("lu_solve", {"n": 100, "batch": 50, "nrhs": 101}, "stock"),
        ("lu_solve", {"n": 100, "batch": 50}, "stock"),
        ("lu_solve", {"n": 100, "batch": 50, "nrhs": 5000}, "stock"),
        ("cholesky", {"n": 300, "batch": 4, "upper": True}, "blocked"),
        ("cholesky", {"n": 300, "batch": 4, "upper": False}, "stock"),
        ("cholesky", {"n": 300, "batch": 4, "upper": True, "nrhs": 300}, "blocked"),
        ("lu_factor", {"n": 4000, "batch": 2, "upper": True, "nrhs": 7}, "stock"),
    ],
)
def test_rules_on_nrhs_and_the_factor_are_recovered(wide_fit, op, shape, route):
    assert wide_fit.tables["dispatch"].choose(op, "float32", **shape) == route


@pytest.mark.parametrize(("op", "axis"), [("lu_solve", NRHS), ("cholesky", UPPER)])
def test_leaving_an_axis_out_is_scored_and_costs(wide_fit, op, axis):
    held_out = dispatch(wide_fit, op).held_out
    ours, blind = (
        scoring.summarise(held_out[name])["regret"]
        for name in (baselines.THIS_TABLE, baselines.blind_to(axis))
    )
    assert ours < 1.02
    assert blind > ours + 0.02


def test_the_state_parts_rules_on_more_axes_too(wide_fit):
    choose = wide_fit.tables["thresholds"].choose
    assert [choose("lu_solve", "float32", 96, 32, state, 8) for state in ("fast", "slow")] == [
        "magma",
        "cusolver",
    ]


def test_rules_do_not_overlap_and_keep_to_their_routes_limits(wide_fit):
    for fitted in wide_fit.fitted:
        for rules in fitted.entry.rules.values():
            assert all((one.box & other.box).empty for one, other in combinations(rules, 2))
            assert all(rule.box & fitted.task.limits[rule.route] == rule.box for rule in rules)


@pytest.mark.slow
def test_the_shapes_for_scoring_do_not_touch_the_rules(wide_fit):
    """Not even by way of another dtype's estimates."""
    cells = [cell for cell in wide_fit.run.cells if cell.problem.op == "cholesky"]
    cells += [replace(cell, problem=replace(cell.problem, dtype="float64")) for cell in cells]
    upside_down = [
        replace(c, samples=tuple(1e6 / t for t in c.samples)) if c.use == "score" else c for c in cells
    ]
    one, other = (
        fit(replace(wide_fit.run, cells=tuple(own)), FitOptions()) for own in (cells, upside_down[::-1])
    )
    assert one.fitted[0].task.other_dtypes
    assert one.tables["dispatch"].has_rules_of(other.tables["dispatch"])
    assert table_file.encode(one.tables["dispatch"]) != table_file.encode(other.tables["dispatch"])


def test_one_word_keeps_to_the_routes_that_pytorch_has(wide_fit, simulated_run):
    tasks, _ = tasks_in(wide_fit.run, FitOptions(routes=("pytorch",), ops=("lu_factor",)))
    assert {task.kind: task.routes for task in tasks} == {
        "thresholds": ("cusolver", "magma"),
        "dispatch": ("cublas_batched", "cusolver_loop", "magma_batched", "stock"),
        "patch": ("cublas_batched", "cusolver_loop", "magma_batched", "stock"),
        "upstream": ("cublas_batched", "cusolver_loop"),
    }
    tasks, notes = tasks_in(simulated_run, FitOptions(routes=("pytorch",)))
    assert {task.routes for task in tasks if task.kind == "dispatch"} == {("stock",)}
    assert any("no switch for inv" in note for note in said_once(notes))


def test_a_files_own_route_named_pytorch_is_just_that():
    run = made_up.imported(lambda n, b, s: {"pytorch": 100, "cusolver": 90, "mine": 50})
    (task,), _ = tasks_in(run, FitOptions(routes=("pytorch", "mine")))
    assert task.routes == ("mine", "pytorch")


def test_a_route_that_is_not_known_to_be_in_pytorch_is_left_out_by_name():
    run = made_up.imported(lambda n, b, s: {"stock": 100, "mine": 50})
    assert any(
        "not known to be in PyTorch: mine" in note
        for note in said_once(tasks_in(run, FitOptions(routes=("pytorch",)))[1])
    )


@pytest.mark.slow
def test_a_few_chosen_sizes_are_told_apart_even_between_round_values():
    run = made_up.imported(
        lambda n, b, s: {"stock": 100, "x": 50 if n > 105 else 200}, sizes=(16, 100, 110, 300)
    )
    cells = [
        replace(c, problem=replace(c.problem, op="lu_solve", others={NRHS: c.problem.n})) for c in run.cells
    ]
    choose = fit(replace(run, cells=tuple(cells)), FitOptions()).tables["dispatch"].choose
    shapes = ((100, 100), (110, 110), (110, 109))
    assert [choose("lu_solve", "float32", n, 4, nrhs=nrhs) for n, nrhs in shapes] == ["stock", "x", "stock"]


def test_timings_without_nrhs_are_not_mixed_with_those_that_have_it(wide_fit):
    file = made_up.imported(lambda n, b, s: {"stock": 100})
    file = replace(
        file, cells=tuple(replace(c, problem=replace(c.problem, op="lu_solve")) for c in file.cells)
    )
    tasks, notes = tasks_in(measurements.merge([wide_fit.run, file]), FitOptions(ops=("lu_solve",)))
    assert all(shape.problem.get(NRHS) for task in tasks for shape in task.shapes)
    assert any("left out 40 shapes that do not give nrhs" in note for note in said_once(notes))


@pytest.mark.parametrize(
    ("dtype", "batch", "last_on_cublas"),
    [
        ("float32", 2, 129), ("complex64", 2, 129), ("float64", 2, 66), ("complex128", 2, 66),
        ("float32", 3, 236),
        ("complex64", 64, 1091), ("float64", 3, 223), ("float64", 15, 864), ("float64", 16, 1030),
        ("complex128", 8, 288), ("float32", 1, 0),
    ],
)  # fmt: skip
def test_upstreams_rule_switches_where_its_constants_say(dtype, batch, last_on_cublas):
    routes = [
        PR_185344.route_for(Problem("lu_factor", dtype, last_on_cublas + step, batch)) for step in (0, 1)
    ]
    assert routes == ["cublas_batched" if last_on_cublas else "cusolver_loop", "cusolver_loop"]


def test_main_uses_that_rule_outside_its_own_kernels_box():
    shapes = ((255, 4), (256, 3), (256, 65536), (256, 4), (256, 65535))
    decides = [PR_185344.decides_on_main(Problem("lu_factor", "float32", *shape)) for shape in shapes]
    assert decides == [True, True, True, False, False]


@pytest.mark.parametrize("dtype", DTYPES)
def test_a_sweep_times_whatever_upstreams_rule_picks(dtype):
    draws = Grid(Plan(ops=("lu_factor",), dtypes=(dtype,))).draws("lu_factor", dtype, "test")
    for _, problem in zip(range(20_000), draws, strict=False):
        assert timed_route("lu_factor", PR_185344.route_for(problem)).is_worth_timing(problem), problem


@pytest.mark.slow
def test_a_narrow_sweep_widens_the_range_and_takes_no_route_away(simulated_run, simulated_fit, tmp_path):
    narrow = made_up.sweep(tmp_path, sizes=(4,), batches=(2**24,))
    before, after = (
        simulated_fit.tables["dispatch"],
        fit(merge([simulated_run, narrow]), FitOptions()).tables["dispatch"],
    )
    shape = Problem("inv", "float32", 4, 2**24)
    assert [shape in table.entries["inv", "float32"].range for table in (before, after)] == [False, True]
    assert after.entries["inv", "float32"].routes == before.entries["inv", "float32"].routes


def test_a_table_with_rules_on_nrhs_has_the_same_rules_once_it_is_stored(wide_fit, tmp_path):
    """Or the report of an untouched run would call it edited."""
    table = wide_fit.tables["dispatch"]
    assert any(NRHS in rule.box.bounds for entry in table.entries.values() for rule in entry.rules["fast"])
    (tmp_path / "dispatch.json").write_bytes(table_file.encode(table))
    assert load_table(tmp_path).has_rules_of(table)


def test_shapes_too_slow_to_time_do_not_count_against_a_route_nearby(tmp_path):
    """MAGMA wins everywhere, and is not timed from batch 9 with over 1024 right-hand sides."""
    runner = made_up.Runner(time=lambda problem, route, state, effect: 100 if route == "magma" else 110)
    plan = {"ops": ("lu_solve",), "dtypes": ("float32",), "routes": ("cusolver", "magma")}
    run = made_up.sweep(tmp_path, runner, budget_s=60, **plan)
    entry = table_alone(run, FitOptions(), "thresholds").entries["lu_solve", "float32"]
    near = (
        OPS["lu_solve"].problem("float32", n, b, {NRHS: 1500}) for n in (4, 40, 400) for b in (2, 4, 8, 9)
    )
    assert [entry.choose(problem, "fast") for problem in near] == ["magma", "magma", "magma", "cusolver"] * 3


@pytest.mark.slow
def test_a_users_route_may_beat_the_kernel_that_is_otherwise_sure_to_win():
    run = measurements_file.read(shipped.sweeps()["h200-orthogonal"])
    cells = [cell for cell in run.cells if cell.problem.op_and_dtype == ("qr", "float32")]
    theirs = [
        replace(cell, route="theirs", samples=tuple(time / 10 for time in cell.samples))
        for cell in cells
        if cell.route == "fused_thread"
    ]
    table = table_alone(replace(run, cells=(*cells, *theirs)), FitOptions(), "dispatch")
    assert (
        table.entries["qr", "float32"].choose(OPS["qr"].problem("float32", 3, 20_000, {M: 3}), "fast")
        == "theirs"
    )


def test_a_few_timed_losses_to_stock_are_fenced_off_on_more_axes_too(tmp_path):
    def time(problem, route, state, effect):
        return 100 if route == "stock" else 125 if problem.shape == (128, 1) else 50

    plan = {"ops": ("lu_solve",), "dtypes": ("float32",), "routes": ("cublas_batched",)}
    run = made_up.sweep(tmp_path, made_up.Runner(time=time), budget_s=60, **plan)
    table = table_alone(run, FitOptions(), "dispatch")
    chosen = [table.choose("lu_solve", "float32", 128, batch, nrhs=1) for batch in (1, 4)]
    assert chosen == ["stock", "cublas_batched"]
