import math

import pytest

from autotune.ops.lu.known_rules import PR_185344
from autotune.report import outline, render, upstream
from autotune.report.document import Fold, Picture, Section, TextTable
from tests import made_up

pytestmark = pytest.mark.slow


def unfolded(blocks):
    for block in blocks:
        yield block
        yield from unfolded(block.blocks) if isinstance(block, Fold | Section) else ()


@pytest.fixture(scope="module")
def sections(wide_fit):
    """What each section or fold holds, by its title."""
    parts = (part for part in unfolded(outline.build(wide_fit).sections) if isinstance(part, Fold | Section))
    return {part.title: list(unfolded(part.blocks)) for part in parts}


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
    evidence = sections["The evidence for each op"]
    asked = {row[3] for grid in grids(evidence, "and", "really runs") for row in grid.rows}
    assert "upper" in asked
    assert any("nrhs = n" in text for text in asked)
    assert grids(evidence, "cost", "nrhs")
    assert grids(evidence, "cost", "factor")
    pictures = [block for block in (*evidence, *sections["The patch"]) if isinstance(block, Picture)]
    assert {picture.draw()[:4] for picture in pictures} == {b"\x89PNG"}
    assert len(render.as_markdown(outline.build(wide_fit))) <= render.MAX_MARKDOWN_CHARACTERS
