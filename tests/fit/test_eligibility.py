"""What `enable()` runs is the best route that a program may take."""

from dataclasses import replace

import pytest

from autotune import pipeline
from autotune.analysis import judgement
from autotune.analysis.options import FitOptions
from autotune.core.axes import NRHS
from autotune.fit.tables import fit
from tests import made_up

# Stock never waits in lu_solve, so a program may not take MAGMA there, nor a plug-in that waits.
TIMES = {"stock": 100, "magma_batched": 20, "mine": 40, "cublas_batched": 60, "cusolver": 90, "magma": 30}


def swept(routes=(), waiting=("mine for lu_solve",)):
    run = made_up.imported(lambda n, batch, state: TIMES, sizes=(8, 64), batches=(4, 64))
    fingerprint = {"gpu": "Made-up GPU", "torch": "2.11.0"}
    machine = replace(run.machines[0], origin="measured", fingerprint=fingerprint, waiting_plug_ins=waiting)
    cells = (replace(c, problem=replace(c.problem, op="lu_solve", others={NRHS: 1})) for c in run.cells)
    return replace(run, machines=(machine,), cells=tuple(cells), plan={"routes": list(routes)})


def chosen(fitted, kind="dispatch"):
    return fitted.tables[kind].choose("lu_solve", "float32", 64, 64, nrhs=1)


def test_the_table_for_programs_passes_over_routes_that_wait_and_says_so():
    fitted = fit(swept(), FitOptions())
    assert (chosen(fitted), chosen(fitted, "thresholds")) == ("cublas_batched", "magma")
    figures = fitted.tables["dispatch"].entries["lu_solve", "float32"].evidence["all_shapes"]["any"]
    assert (figures["regret"], figures["gain"]) == (1, pytest.approx(100 / 60, abs=1e-3))
    assert any("passes over magma_batched, mine" in note for note in fitted.notes)


def test_a_plug_in_that_does_not_wait_is_taken():
    assert chosen(fit(swept(waiting=()), FitOptions())) == "mine"


def test_a_table_for_a_patch_chooses_among_all_its_routes():
    assert chosen(fit(swept(), FitOptions(routes=("pytorch",)))) == "magma_batched"
    assert chosen(pipeline._fit(swept(routes=("pytorch",)), FitOptions())) == "magma_batched"


def test_a_refused_choice_is_scored_as_the_stock_call_that_a_program_gets():
    for_a_patch = fit(swept(), FitOptions(routes=("pytorch",))).tables["dispatch"]
    gains = [
        judgement.score(table, swept(), FitOptions())["states"]["any"]["gain"]
        for table in (for_a_patch, replace(for_a_patch, fit_options={}))
    ]
    assert gains == [5, 1]
