from dataclasses import replace

import pytest

from autotune.analysis import cliffs
from autotune.analysis.options import FitOptions
from autotune.analysis.timings import shapes_of
from autotune.core.axes import M
from autotune.core.measurements import CliffSide
from autotune.fit.tables import fit
from autotune.plan.cliff_search import near_cliffs
from autotune.plan.grid import Grid
from autotune.plan.plan import Plan
from autotune.storage import measurements_file
from tests import made_up


def found(stock, **grid):
    run = made_up.imported(lambda n, batch, state: {"stock": stock(n, batch), "x": 120}, **grid)
    return [group[0] for group in cliffs.grouped(cliffs.every_sighting(shapes_of(run.cells), "stock"))]


def searched(op, time_of):
    return near_cliffs(Grid(Plan(ops=(op,))), op, "float32", time_of)


def test_time_that_grows_with_the_work_is_no_cliff():
    def stock(n, batch):
        return 100 + n**3 * batch / 1e6

    assert found(stock) == []
    assert searched("inv", lambda problem: stock(*problem.shape)) == []


def test_a_jump_is_listed_once_where_it_is_placed_best():
    (cliff,) = found(lambda n, batch: 100 if n <= 45 else 4000, sizes=(16, 32, 45, 46, 64))
    assert (cliff.axis.name, cliff.place, cliff.height, cliff.is_loop) == ("n", (45, 46), 40, False)
    route, gain = cliff.best_of(["x"])
    assert (route, cliff.is_removed_by(gain), cliff.is_removed_by(2)) == ("x", True, False)
    assert cliff.best_of(["another"]) is None


def test_a_fall_is_a_cliff_whose_slow_side_is_the_smaller():
    (cliff,) = found(lambda n, batch: 900 if batch < 10 else 100)
    assert (cliff.axis.name, cliff.place, cliff.slow.problem.batch) == ("batch", (4, 16), 4)


def test_a_loop_is_told_from_a_full_gpu():
    (cliff,) = found(lambda n, batch: 50 * batch)
    assert (cliff.is_loop, cliff.place) == (True, (4, 16))
    assert found(lambda n, batch: 50 * batch, sizes=(1024, 2048)) == []
    assert found(lambda n, batch: 50 * max(batch, 64), batches=(4, 64, 1024, 4096)) == []


@pytest.mark.parametrize(("launches", "is_listed"), [(40, True), (10, False)])
def test_a_loop_is_listed_only_if_its_trace_does_not_refute_it(launches, is_listed):
    run = made_up.imported(lambda n, batch, state: {"stock": 50 * batch}, (8,), (4, 16))
    sides = tuple(
        CliffSide(c.problem, (("k", count),)) for c, count in zip(run.cells, (10, launches), strict=True)
    )
    run = replace(run, machines=(replace(run.machines[0], cliff_sides=sides),))
    assert bool(fit(run, FitOptions()).cliffs) == is_listed


def test_a_disturbed_timing_makes_no_cliff():
    run = made_up.imported(lambda n, batch, state: {"stock": 9000 if (n, batch) == (16, 4) else 100})
    assert cliffs.every_sighting(shapes_of(run.cells), "stock")
    marked = [replace(cell, disturbed="busy_gpu") if cell.samples[0] > 100 else cell for cell in run.cells]
    assert cliffs.every_sighting(shapes_of(marked), "stock") == []


@pytest.mark.parametrize("last", [5, 45, 64, 201])
def test_the_search_closes_in_on_a_jump_that_is_on_no_grid(last):
    sides = searched("svd", lambda problem: 100 if problem.n <= last else 1000)
    assert {(p.n, p.get(M)) for p in sides} == {(last, last), (last + 1, last + 1)}


def test_the_search_follows_every_size_and_finds_the_least_loop():
    assert {p.get(M) for p in searched("qr", lambda p: 100 if p.get(M) <= 300 or p.n > 8 else 900)} == {
        300,
        301,
    }
    sides = searched("inv", lambda problem: 100 * problem.batch if problem.n >= 32 else 1600)
    assert [problem.shape for problem in sides] == [(31, 4096), (32, 4096), (32, 4), (32, 16)]


def test_a_sweep_times_and_stores_the_sides_that_its_survey_found(tmp_path):
    sides = [Grid(Plan()).at("inv", "float32", n, 13) for n in (77, 78)]

    class Runner(made_up.Runner):
        def identify(self, deadline):
            described = tuple(CliffSide(problem, (("slow", 13), ("quick", 1))) for problem in sides)
            return replace(super().identify(deadline), cliff_sides=described)

    run = made_up.sweep(tmp_path, Runner(), budget_s=60)
    assert set(sides) <= {cell.problem for cell in run.cells}
    assert measurements_file.read(tmp_path).machines[0].cliff_sides == run.machines[0].cliff_sides != ()
