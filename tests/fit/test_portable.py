import runpy
from dataclasses import replace

import pytest

from autotune import load_table, pipeline
from autotune.analysis.timings import shapes_of
from autotune.core.measurements import merge
from autotune.fit.portable import portable_table
from autotune.ops.registry import timed_route
from autotune.storage import shipped
from tests import made_up


def card(name, **routes):
    """Each route's time is a function of n. Stock takes 100 µs."""

    def times(n, batch, state):
        own = {route: time(n) for route, time in routes.items() if n in timed_route("inv", route).limits.n}
        return {"stock": 100, **own}

    return made_up.imported(times, states=("fast",), machine=name)


def choices(*cards):
    table = portable_table(merge(cards))
    return [table.choose("inv", "float32", n, 16) for n in (8, 64, 256)]


def test_a_route_must_win_clearly_on_every_card_that_has_recorded_it():
    quick = card("A", cublas_getri=lambda n: 40 if n <= 64 else 95)
    assert choices(quick) == choices(quick, card("B")) == ["cublas_getri", "cublas_getri", "stock"]
    assert choices(quick, card("B", cublas_getri=lambda n: 20 if n <= 16 else 90)) == [
        "cublas_getri",
        "stock",
        "stock",
    ]


@pytest.mark.parametrize(("time", "expected"), [(20, "cublas_getri"), (60, "stock")])
def test_a_rule_with_few_shapes_stands_only_if_its_wins_are_beyond_noise(time, expected):
    def times(n, batch, state):
        return {"stock": 100, "cublas_getri": time if n >= 32 else 150}

    run = made_up.imported(times, sizes=(2, 4, 8, 16, 32, 64), batches=(16,), states=("fast",))
    assert portable_table(run).choose("inv", "float32", 48, 16) == expected


def test_routes_that_depend_on_the_release_are_left_out():
    fastest = dict.fromkeys(("magma_kept_queue", "streams_lu_torch_solve", "cusolver"), lambda n: 10)
    assert choices(card("A", **fastest, cublas_getri=lambda n: 50)) == ["cublas_getri"] * 3


def test_only_our_kernels_reach_past_what_was_timed():
    table = portable_table(card("A", fused_thread=lambda n: 20, cublas_getri=lambda n: 50))
    asked = (1, 1), (4, 10**9), (64, 256), (64, 257), (300, 1)
    expected = ["fused_thread", "fused_thread", "cublas_getri", "stock", "stock"]
    assert [table.choose("inv", "float32", *shape) for shape in asked] == expected


@pytest.mark.slow
def test_the_shipped_one_beats_stock_on_every_recorded_shape_that_it_takes():
    remake, table = runpy.run_path(str(shipped.ROOT / "models/remake.py")), load_table("portable")
    run, _ = pipeline.read_sources(*remake["SOURCES"]["portable/dispatch.json"])
    gains = [
        times["stock"] / times[route]
        for shape in shapes_of(replace(cell, use="fit") for cell in run.cells if cell.use != "sentinel")
        for times in [shape.times.get("fast", {})]
        for route in [table.entries[shape.problem.op_and_dtype].choose(shape.problem, "any")]
        if route != "stock" and {route, "stock"} <= times.keys()
    ]
    assert (len(gains) > 5000, min(gains) > 1.1) == (True, True)
    assert all(
        timed_route(op, r).is_portable
        for (op, _), e in table.entries.items()
        for r in e.chosen_routes - {"stock"}
    )
