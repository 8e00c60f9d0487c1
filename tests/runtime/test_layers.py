"""Which table has the say, where several fit."""

import sys
from dataclasses import replace

import pytest
import torch

import autotune
from autotune.analysis.options import FitOptions
from autotune.core.boxes import Box
from autotune.core.problem import Problem
from autotune.core.spans import Span
from autotune.core.table import Rule
from autotune.fit.tables import table_alone
from autotune.ops import stock
from autotune.ops.registry import OPS, routes_of
from autotune.runtime import backends, selection, tally
from autotune.runtime.choices import Chooser
from autotune.runtime.layers import Layers
from autotune.storage import measurements_file, shipped
from tests.runtime.tables import forcing, portable, saved
from tests.values import range_of

H100 = dict(autotune.load_table("h100").machines[0].fingerprint)
SMALL = range_of(Span(2, 16), Span(1, 100), 10**6, 10**8)


def choices_on(card, **asked):
    class Card(backends.Cpu):
        name = "cuda"

        def describe(self, index):
            return card

    chosen = replace(selection.select(asked.pop("table", None), cards=[card]), **asked)
    chooser = Chooser(Card(), chosen, tally.Tally())

    def choose(op, n, batch, dtype="float32"):
        line = chooser.choose(OPS[op].problem(dtype, n, batch), 0).line
        return line.route or line.reason

    return choose


@pytest.fixture
def runs(tmp_path):
    return tmp_path / "data/linalg-autotune/runs"


def swept(route, **choices):
    """After a sweep that timed every route."""
    table = forcing("inv", route, H100, covered=SMALL, **choices)
    every = tuple(routes_of("inv", "cuda"))
    return replace(table, entries={pair: replace(e, routes=every) for pair, e in table.entries.items()})


def test_a_sweep_of_the_inverse_leaves_cholesky_rerouted(runs):
    saved(swept("fused_warp"), runs / "own")
    choose = choices_on(H100)
    assert choose("inv", 3, 50) == "fused_warp"
    assert choose("inv", 3, 5000) == choose("cholesky", 3, 5000) == "fused_thread"


@pytest.mark.parametrize("card", [H100, H100 | {"gpu": "NVIDIA L4"}], ids=["shipped", "portable"])
@pytest.mark.parametrize("routes", [("cublas_getri", None), ("fused_warp", "magma_kept_queue")])
def test_a_route_that_programs_no_longer_take_leaves_the_call_to_the_next_layer(card, routes, runs):
    table = forcing("inv", routes[0], card, slow=routes[1], covered=SMALL)
    every = tuple(routes_of("inv", "cuda"))
    saved(
        replace(table, entries={k: replace(e, routes=every) for k, e in table.entries.items()}), runs / "own"
    )
    assert choices_on(card)("inv", 3, 50) == "fused_thread"


def test_a_named_table_has_no_next_layer():
    choose = choices_on(H100, table=swept("cublas_getri"))
    assert choose("inv", 3, 50) == "cublas_getri treats NaN otherwise than stock"


def test_choosing_stock_is_an_opinion(runs):
    saved(swept("stock"), runs / "own")
    choose = choices_on(H100)
    assert (choose("inv", 12, 50), choose("inv", 12, 101)) == ("the table chooses stock", "fused_warp")


@pytest.mark.parametrize("card", [H100, H100 | {"gpu": "NVIDIA L4"}], ids=["shipped", "portable"])
def test_a_sweep_that_left_routes_out_does_not_hide_them(card, runs):
    partial = forcing("inv", "fused_warp", card, covered=SMALL)
    saved(partial, runs / "own")
    assert choices_on(card)("inv", 3, 50) == "fused_thread"
    assert choices_on(card, table=partial)("inv", 3, 50) == "fused_warp"
    saved(replace(partial, notes=("fused_thread was not timed on it: wrong.",)), runs / "own")
    assert choices_on(card)("inv", 3, 50) == "fused_warp"


@pytest.mark.slow
def test_the_sweep_for_a_patch_leaves_our_kernels_on(runs):
    before = [choices_on(H100)("lu_factor", n, 64) for n in (4, 16, 64)]
    recorded = measurements_file.read(shipped.sweeps()["h100-lu"])
    options = FitOptions(("pytorch",), ops=("lu_factor",), dtypes=("float32",))
    saved(table_alone(replace(recorded, search="small"), options, "dispatch"), runs / "own")
    assert len(selection.select(None, cards=[H100]).candidates) == 3
    assert [choices_on(H100)("lu_factor", n, 64) for n in (4, 16, 64)] == before
    assert all(route.startswith("fused") for route in before)


def test_a_named_table_stands_alone():
    choose = choices_on(H100, table=forcing("inv", "fused_thread", H100, covered=SMALL))
    assert choose("inv", 12, 5000) == "outside the table's range"
    assert choose("cholesky", 12, 50) == "no rules for float32"


@pytest.mark.parametrize("card", [H100, H100 | {"torch": "2.16.0"}, {"gpu": "NVIDIA L4", "torch": "2.13.0"}])
@pytest.mark.parametrize("op", ["inv", "cholesky", "cholesky_inverse"])
def test_our_kernels_serve_n_1_and_any_batch_on_any_card(card, op):
    choose = choices_on(card)
    assert {choose(op, 1, 1), choose(op, 1, 10**6), choose(op, 3, 2**30, "complex64")} == {"fused_thread"}


def test_only_the_ops_that_are_asked_for_are_rerouted(outcomes):
    both = forcing("inv", "lapack_solve")
    both = replace(both, entries={**both.entries, **forcing("cholesky", "lapack_loop").entries})
    for ops in (["cholesky"], "Cholesky, lu_solve", "all", ()):
        with autotune.enable(both, ops=ops):
            torch.linalg.cholesky(torch.linalg.inv(torch.eye(3)))
    assert outcomes() == {"lapack_loop": 3, "lapack_solve": 1}
    for wrong in ("cross", ["inv", 3], 3):
        with pytest.raises(autotune.AutotuneError, match=r"no op .* Choose from inv"):
            autotune.enable(both, ops=wrong)


def test_the_portable_default_has_a_name_and_fits_any_card(tmp_path, monkeypatch):
    (tmp_path / "portable").mkdir()
    monkeypatch.chdir(tmp_path)
    table = autotune.load_table("Portable")
    assert table == autotune.load_table(shipped.tables()["portable"])
    assert table.choose("inv", "float32", 3, 10**9) == "fused_thread"
    assert table.choose("inv", "float32", 10**4, 1) == "stock"
    assert choices_on({"gpu": "NVIDIA L4"}, table=table)("inv", 12, 50) == "fused_warp"
    assert Problem("inv", "float32", 1, 2**40) in table.entries["inv", "float32"].range


def test_without_the_drivers_bindings_a_fingerprint_is_still_made(monkeypatch):
    monkeypatch.setitem(sys.modules, "autotune.gpu.driver", None)
    monkeypatch.delattr(autotune.gpu, "driver", raising=False)
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda index: "Made-up GPU")
    assert backends.Cuda().fingerprint(0)["driver_cuda"] == "unknown"


@pytest.mark.parametrize("for_any_card", [False, True])
def test_a_rule_for_a_short_batch_serves_a_long_one_on_which_stock_would_loop(for_any_card, outcomes):
    table = replace(portable("qr", {"lapack_loop": Span(1, 8)}), for_any_card=for_any_card)
    rules = dict.fromkeys(("fast", "slow", "any"), (Rule(Box(batch=Span(1, 32)), "lapack_loop"),))
    table = replace(table, entries={pair: replace(e, rules=rules) for pair, e in table.entries.items()})
    with autotune.enable(table, learn=False), pytest.MonkeyPatch.context() as patch:
        patch.setattr(stock.Stock, "why_ineligible", lambda *_: None)
        torch.linalg.qr(torch.ones(1000, 3, 3)), torch.linalg.qr(torch.ones(1000, 3, 3), "r")
    assert (outcomes()["lapack_loop"], outcomes().total()) == (1, 2)


def test_a_table_that_stands_alone_serves_longer_batches_than_stocks_loop_let_it_time():
    table = autotune.load_table("h200")
    long, large = (OPS["eig"].problem("float32", n, 4096) for n in (3, 400))
    assert long not in table.entries["eig", "float32"].range
    decide = Layers([table], None, may_learn=False).decide
    assert [decide(each, lambda _: None, None).routes["any"] for each in (long, large)] == [
        "fused_thread",
        "stock",
    ]


@pytest.mark.parametrize("name", ["portable", "h100", "h200"])
@pytest.mark.parametrize("op", ["qr", "svd", "eigh"])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_million_tiny_matrices_get_a_thread_each(name, op, dtype):
    tables = [autotune.load_table(each) for each in dict.fromkeys((name, "portable"))]
    decision = Layers(tables, None, may_learn=False).decide(
        OPS[op].problem(dtype, 3, 10**6), lambda _: None, None
    )
    assert set(decision.routes.values()) == {"fused_thread"}
