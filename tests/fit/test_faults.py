from dataclasses import replace
from itertools import product

import pytest

from autotune.analysis.options import FitOptions
from autotune.core.measurements import MEASURED, Cell
from autotune.core.problem import Problem
from autotune.fit import faults
from autotune.fit.tables import table_alone
from tests import made_up
from tests.values import shape_at


def fitted(status_of, use=lambda problem: "fit"):
    """`status_of(n, batch, route)` is None where the route works."""

    def times(n, batch, state):
        return {
            route: status_of(n, batch, route) or time
            for route, time in (("stock", 100.0), ("next", 60.0), ("mine", 20.0))
        }

    run = made_up.imported(times)
    cells = tuple(replace(cell, use=use(cell.problem)) for cell in run.cells)
    run = replace(run, machines=(replace(run.machines[0], origin=MEASURED),), cells=cells)
    return table_alone(run, FitOptions(), "dispatch")


@pytest.mark.slow
@pytest.mark.parametrize(
    "is_faulty",
    [
        lambda n, batch: 17 <= n <= 63,
        lambda n, batch: batch > 16,
        lambda n, batch: n > 8 and batch > 4,
        lambda n, batch: n < 8,
    ],
)
@pytest.mark.parametrize("status", ["failed", "wrong", "out_of_memory"])
def test_a_route_is_never_chosen_between_its_faults_and_its_last_sound_shapes(is_faulty, status):
    table = fitted(lambda n, batch, route: route == "mine" and is_faulty(n, batch) and status)
    chosen = {
        (n, b) for n, b in product(range(1, 257), repeat=2) if table.choose("inv", "float32", n, b) == "mine"
    }
    assert not any(is_faulty(*shape) for shape in chosen)
    assert "stock" not in {table.choose("inv", "float32", n, n) for n in range(2, 257)}
    assert chosen >= {shape for shape in product(made_up.SIZES, made_up.BATCHES) if not is_faulty(*shape)}


def test_a_fault_on_a_shape_for_scoring_counts_too():
    table = fitted(
        lambda n, batch, route: (n, batch, route) == (32, 16, "mine") and "failed",
        use=lambda problem: "score" if problem.shape == (32, 16) else "fit",
    )
    assert [table.choose("inv", "float32", 32, batch) for batch in (4, 16, 64)] == ["mine", "next", "mine"]


def test_memory_that_was_short_only_for_a_moment_costs_no_range():
    table = fitted(lambda n, batch, route: (n, batch) == (8, 4) and "out_of_memory")
    assert table.choose("inv", "float32", 256, 256) == table.choose("inv", "float32", 8, 4) == "mine"
    assert any("ran out of memory on 1 of" in note and "range" not in note for note in table.notes)


def test_a_lone_fault_at_a_huge_batch_spares_the_smaller_batches_of_other_sizes():
    def cell(n, batch, status="ok"):
        return Cell(Problem("inv", "float32", n, batch), "mine", "fresh", status=status)

    cells = [cell(8, 10**6), cell(16, 64), cell(33, 70_000, "failed"), cell(64, 64), cell(128, 512)]
    boxes = faults.failure_regions(cells)["inv", "float32"]["mine"]
    shapes = (8, 10**6), (16, 64), (128, 512), (17, 1), (63, 1), (9, 513), (500, 70_000)
    assert [any(shape_at(*shape) in box for box in boxes) for shape in shapes] == [False] * 3 + [True] * 4
