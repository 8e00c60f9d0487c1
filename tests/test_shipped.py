import runpy
from itertools import islice, product

import pytest

from autotune import load_table
from autotune.analysis import scoring
from autotune.analysis.eligibility import Eligibility
from autotune.analysis.options import FitOptions
from autotune.analysis.timings import geometric_mean, routes_in, shapes_of
from autotune.core.axes import M
from autotune.core.names import DISPATCH, DTYPES, REAL_DTYPES, STOCK, TABLE_KINDS, route_label
from autotune.fit.flips import confirmed_flips
from autotune.fit.search import CURVE_RULES, MAX_RULES, MAX_RULES_WITH_MORE_SIZES
from autotune.fit.tasks import tasks_in
from autotune.ops import contests
from autotune.ops.registry import OPS, routes_of, timed_route
from autotune.plan.grid import Grid
from autotune.plan.plan import Plan
from autotune.runners.replay import recorded_choices
from autotune.runtime.layers import Layers
from autotune.storage import measurements_file, shipped
from tests import schema
from tests.ops.inputs import rectangular
from tests.ops.kinds import BLOCKED_OPS

REMAKE = runpy.run_path(str(shipped.ROOT / "models" / "remake.py"))
GENERAL_OPS = {"eig", "matrix_exp"}
TABLES = sorted((shipped.ROOT / "models").glob("*/*.json"))


def test_every_shipped_table_has_its_sweeps():
    assert {f"{path.parent.name}/{path.name}" for path in TABLES} == set(REMAKE["SOURCES"])
    assert sum(path.stat().st_size for path in (shipped.ROOT / "data").rglob("*")) < 10e6


@pytest.mark.slow
@pytest.mark.whole_cpu
@pytest.mark.parametrize("name", REMAKE["SOURCES"])
def test_a_shipped_table_is_remade_to_the_byte(name):
    is_the_same = (shipped.ROOT / "models" / name).read_bytes() == REMAKE["table"](name)
    assert is_the_same, "run python models/remake.py"


def test_the_schema_knows_the_axes_of_every_op():
    path = shipped.tables()["portable"]
    assert {op for op, _ in load_table(path).entries} == set(OPS)
    schema.check(path.read_text())


@pytest.mark.slow
@pytest.mark.parametrize("path", TABLES, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_a_shipped_table_is_short_and_names_only_routes_that_are_worth_taking(path):
    table = load_table(path)
    schema.check(path.read_text())
    for (op, dtype), entry in table.entries.items():
        most = MAX_RULES_WITH_MORE_SIZES if OPS[op].sizes else MAX_RULES
        assert max(map(len, entry.rules.values())) <= most.get(table.kind, CURVE_RULES)
        assert table.for_any_card or all(rule.libraries for rule in entry.rules["fast"])
        draws = Grid(Plan(ops=(op,), dtypes=(dtype,))).draws(op, dtype, "test")
        for problem, state in product(islice(draws, 2000), entry.rules):
            assert timed_route(op, entry.choose(problem, state)).is_worth_timing(problem), (
                problem,
                state,
            )


@pytest.mark.parametrize(("card", "dtypes"), [("h100", DTYPES), ("h200", REAL_DTYPES)])
def test_a_card_has_every_op_within_a_few_percent_on_held_out_shapes(card, dtypes):
    dispatch, thresholds = (
        load_table(shipped.ROOT / f"models/{card}/{kind}.json") for kind in TABLE_KINDS[::-1]
    )
    left_to_the_portable_default = GENERAL_OPS if card == "h100" else set()
    assert set(dispatch.entries) == set(product(OPS.keys() - left_to_the_portable_default, dtypes))
    for entry in (*dispatch.entries.values(), *thresholds.entries.values()):
        is_thin = card == "h200" and entry.op.startswith("cholesky")
        least_shapes = 25 if is_thin else 50 if entry.op in GENERAL_OPS else 60
        for figures in entry.evidence["held_out"].values():
            assert figures["regret"] <= 1.03
            assert figures["shapes"] >= least_shapes
            assert figures["failed"] == figures["untimed"] == 0


@pytest.mark.parametrize(
    ("op", "sizes", "route"),
    [
        ("svd", (8192, 2048), "gram"),
        ("qr", (16384, 4096), "recursive"),
        ("qr", (3072, 3072), "recursive"),
        ("eigh", (768, 768), "tridiagonal"),
        ("cholesky_inverse", (4096, 4096), "blocked_product"),
        ("eig", (40, 40), "host_lapack"),
        ("matrix_exp", (9, 9), "fused_block"),
    ],
)
@pytest.mark.parametrize("card", ["h100", "h200"])
def test_the_newer_routes_are_taken_whether_or_not_a_cards_sweeps_timed_them(card, op, sizes, route):
    tables = [load_table(shipped.tables()[name]) for name in (card, "portable")]
    layers, shape = Layers(tables, None, may_learn=False), rectangular(op, *sizes, 1, full_matrices=False)
    assert layers.decide(shape, routes_of(op, "cuda").get, None).routes["any"] == route


# The portable default takes these from the other recordings.
ROUTES_LACKING = {
    "large-h200": ("blocked",),
    "h100-orthogonal": ("recursive", "gram", "tridiagonal"),
    "h100-cholesky": ("blocked_product",),
    "h200-cholesky": ("blocked_product",),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", shipped.sweeps())
def test_a_recording_has_every_route_of_today(name):
    run = measurements_file.read(shipped.sweeps()[name])
    timed = {route_label(cell.problem.op, cell.route) for cell in run.cells if cell.samples}
    plan = Plan(ops=tuple(run.plan["ops"]), routes=tuple(run.plan.get("routes", ())))
    every = {spec.label for spec in plan.specs() if spec.name not in ROUTES_LACKING.get(name, ())}
    # torch 2.11 ignores the first. The second takes only sizes at which stock fails, and no sweep has those.
    assert every - timed <= {"magma for cholesky", "cublas_in_parts for solve_triangular"}


def test_the_shipped_patch_leaves_the_newest_releases_own_lu_alone():
    table = load_table(shipped.ROOT / "models/h100-patch/patch.json")
    assert table.choose("lu_factor", "float32", 128, 64) == "cublas_batched"
    for dtype, n, batch in product(DTYPES, (256, 600, 2048), (4, 5, 64)):
        assert table.choose("lu_factor", dtype, n, batch) == STOCK


@pytest.mark.slow
@pytest.mark.parametrize("name", shipped.sweeps())
def test_a_shipped_sweep_was_measured_on_the_card_it_is_named_for(name):
    run = measurements_file.read(shipped.sweeps()[name])
    (machine,) = run.machines
    command = f"autotune sweep --gpu 0 {Plan(**recorded_choices(run)).flags()}".strip()
    assert (machine.origin, machine.command) == ("measured", command)
    assert machine.name.lower().split()[1] in name.split("-")


@pytest.mark.parametrize(
    ("name", "ops", "dtypes", "expected"),
    [
        ("h100", (), (), ["h100"]),
        ("h100", (), ("complex64",), ["h100-complex"]),
        ("h100", ("inv", "lu_solve"), (), ["h100", "h100-lu"]),
        ("h100-lu", (), (), ["h100-lu"]),
        ("h200", ("cholesky",), (), ["h200-cholesky"]),
        ("h200", ("lu_solve",), (), ["h200-lu"]),
        ("h200", ("lu_factor",), ("complex64",), ["h200-lu"]),
        ("h200", ("qr", "det"), (), ["h200-orthogonal", "h200-solves"]),
        ("h200-lu", ("qr",), (), ["h200-lu"]),
    ],
)
def test_a_cards_name_stands_for_the_sweeps_that_have_the_ops(name, ops, dtypes, expected):
    assert shipped.holding(name, ops, dtypes) == [shipped.sweeps()[own] for own in expected]


def test_a_route_that_ignores_the_state_is_taken_in_both_though_only_one_was_timed():
    table = load_table("h100")
    for dtype, state in product(DTYPES, ("fast", "slow", None)):
        assert table.choose("lu_solve", dtype, 40, 100, state, nrhs=1) == "fused_block"


@pytest.mark.parametrize("op", BLOCKED_OPS)
@pytest.mark.parametrize("name", shipped.tables())
def test_small_and_large_matrices_each_get_their_kernels(name, op):
    for dtype in REAL_DTYPES if name == "h200" else DTYPES:
        entry = load_table(name).entries[op, dtype]
        small, large = (entry.choose(OPS[op].problem(dtype, n, 8), "fast") for n in (40, 300))
        assert (small, large) == ("fused_block", "blocked"), dtype


@pytest.mark.parametrize("op", ["qr", "svd", "lstsq"])
@pytest.mark.parametrize("name", shipped.tables())
def test_a_long_batch_of_tiny_matrices_gets_a_thread_for_each_also_if_they_are_not_square(name, op):
    table, dtypes = load_table(name), REAL_DTYPES if name == "h200" else DTYPES
    for dtype, (m, n), batch in product(dtypes, [(3, 2), (2, 3), (4, 3), (6, 3)], (8192, 100_000)):
        if (dtype, m) == ("complex128", 6):  # too large for a thread
            continue
        assert table.entries[op, dtype].choose(rectangular(op, m, n, batch, dtype), "fast") == "fused_thread"


@pytest.mark.parametrize("name", shipped.tables())
@pytest.mark.parametrize(("m", "n"), [(1562, 123), (1244, 81), (3000, 100), (115, 1584)])
def test_least_squares_of_one_long_matrix_is_not_left_to_one_block(name, m, n):
    entries = [entry for entry in load_table(name).entries.values() if entry.op == "lstsq"]
    chosen = {entry.choose(OPS["lstsq"].problem(entry.dtype, n, 1, {M: m}), "fast") for entry in entries}
    assert chosen <= {"stock", "recursive"}


@pytest.mark.slow
@pytest.mark.parametrize("card", ["h100", "h200"])
def test_a_cards_thresholds_lose_little_time_where_the_state_flips_the_winner(card):
    tasks, _ = tasks_in(measurements_file.read(shipped.sweeps()[card]), FitOptions(dtypes=("float32",)))
    (task,) = (task for task in tasks if task.kind == "thresholds")
    entry = load_table(shipped.ROOT / f"models/{card}/thresholds.json").entries["inv", "float32"]
    flipped = [flip.shape for flip in confirmed_flips(task, task.training)]
    assert len(flipped) > 50
    for state in ("fast", "slow"):
        times = [shape.among(state, task.routes) for shape in flipped]
        chosen = (entry.choose(shape.problem, state) for shape in flipped)
        regrets = [own[route] / min(own.values()) for own, route in zip(times, chosen, strict=True)]
        assert geometric_mean(regrets) <= 1.02
        assert max(regrets) <= 1.15


@pytest.mark.parametrize("card", ["h100", "h200", "h100-h200"])
def test_a_cards_thresholds_are_within_two_percent_on_held_out_shapes(card):
    for entry in load_table(shipped.ROOT / f"models/{card}/thresholds.json").entries.values():
        for state, figures in entry.evidence["held_out"].items():
            is_known_to_miss = (card, entry.op, state) == ("h100", "lu_solve", "slow")  # docs/results.md
            assert figures["regret"] <= (1.03 if is_known_to_miss else 1.02), (entry.op, entry.dtype)


@pytest.mark.parametrize("card", shipped.tables())
def test_a_program_may_take_nearly_every_route_that_a_cards_table_names(card):
    """A rule's box may still reach a little past a slanted or an untimed edge of what is allowed."""
    table = load_table(shipped.tables()[card])
    eligibility = Eligibility(table.machines)
    for (op, dtype), entry in table.entries.items():
        draws = list(islice(Grid(Plan(ops=(op,), dtypes=(dtype,))).draws(op, dtype, "test"), 500))
        refused = [p for p in draws if not eligibility.allows(entry.choose(p, "fast"), p)]
        assert len(refused) <= len(draws) / 100, refused[:3]


@pytest.mark.parametrize("card", shipped.tables())
def test_no_cards_table_hides_our_kernels_from_a_program(card):
    """Its opinion ends the search, so one from a recording that lacks them would cost their gain."""
    for (op, dtype), entry in load_table(card).entries.items():
        shape = OPS[op].problem(dtype, *((12, 32) if op == "eig" else (24, 64)))
        if op != "eig" or dtype in REAL_DTYPES:  # which alone have a kernel
            assert entry.choose(shape, "fast").startswith("fused_"), (op, dtype)


@pytest.mark.slow
def test_the_h100s_table_holds_on_a_sweep_that_it_was_not_fitted_to():
    """Every timed route competes. `autotune score` would rank only those that the table knows."""
    run = measurements_file.read(shipped.ROOT / "data/bench/h100-all-ops.jsonl.bz2")
    table, eligibility = load_table("h100"), Eligibility(run.machines)
    shapes = shapes_of(run.cells)
    for op, dtype in product(run.plan["ops"], REAL_DTYPES):
        own = [shape for shape in shapes if shape.problem.op_and_dtype == (op, dtype)]
        routes = contests.for_tables(op, routes_in(own))[DISPATCH]
        choose = scoring.follow(table.entries[op, dtype])
        outcomes = scoring.judge(choose, eligibility.marked(own, routes), routes, STOCK)
        figures = scoring.by_state(outcomes)["fast"]
        assert figures["shapes"] > 100
        assert figures["regret"] <= 1.03, (op, dtype)
