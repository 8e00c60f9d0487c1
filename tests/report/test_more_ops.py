import math

import pytest

from autotune.ops.lu.known_rules import PR_185344
from autotune.report import outline, render, upstream
from autotune.report.document import Picture, TextTable
from tests import made_up

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def sections(wide_fit):
    return {section.title: section.blocks for section in outline.build(wide_fit).sections}


def grids(blocks, *columns):
    return [block for block in blocks if isinstance(block, TextTable) and set(columns) <= set(block.columns)]


def test_upstreams_figures_are_those_of_its_rule_on_the_held_out_shapes(wide_fit, sections):
    regrets = {}
    for shape in wide_fit.against_upstream[0].task.held_out:
        times = shape.among("fast", ("cublas_batched", "cusolver_loop"))
        regrets[shape.problem] = times[PR_185344.route_for(shape.problem)] / min(times.values())
    everywhere, on_main, _ = upstream.figures(wide_fit)
    assert (
        everywhere["shapes"]
        == len(regrets)
        > on_main["shapes"]
        == sum(map(PR_185344.decides_on_main, regrets))
    )
    assert everywhere["upstream"]["right"] == pytest.approx(list(regrets.values()).count(1) / len(regrets))
    assert everywhere["upstream"]["regret"] == pytest.approx(
        math.prod(regrets.values()) ** (1 / len(regrets)), abs=1e-4
    )
    assert everywhere["ours"]["regret"] < everywhere["upstream"]["regret"]
    listed = grids(sections["Against upstream's rule"], "cost")[-1].rows
    assert [row[3:5] for row in listed] == [
        p.shape for p in sorted(regrets, key=regrets.get, reverse=True) if regrets[p] > 1
    ]


def test_it_says_which_ops_the_effect_reaches(sections):
    (reach,) = grids(sections["The handle effect and its cause"], "op", "dtype")
    feels = {op: float(magma.rstrip("×")) > 1.1 for op, _, _, magma, _ in reach.rows}
    assert feels == {op: op != "cholesky" for op in made_up.WIDE_OPS}


def test_it_says_whether_the_factors_need_separate_rules(sections):
    (grid,) = grids(sections["Upper and lower factors"], "winners differ")
    differ = {table: count for table, _, _, count, *_ in grid.rows}
    assert differ["thresholds"] == 0 < differ["dispatch"]


@pytest.mark.slow
def test_rules_misses_and_pictures_show_nrhs_and_the_factor(wide_fit, sections):
    asked = {row[3] for grid in grids(sections["Thresholds by state"], "and") for row in grid.rows}
    assert "upper" in asked
    assert any("nrhs = n" in text for text in asked)
    assert grids(sections["Every miss, by its cost"], "nrhs")
    assert grids(sections["Every miss, by its cost"], "factor")
    pictures = [
        block for title in ("Winners and speed-up", "Time at each crossover") for block in sections[title]
    ]
    assert all(block.draw().startswith(b"\x89PNG") for block in pictures if isinstance(block, Picture))
    assert len(render.as_markdown(outline.build(wide_fit))) <= render.MAX_MARKDOWN_CHARACTERS
