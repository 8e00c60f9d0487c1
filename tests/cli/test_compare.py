import json
from dataclasses import replace

import pytest

from autotune import pipeline
from autotune.analysis.options import FitOptions
from autotune.storage import measurements_file
from tests import made_up
from tests.commands import autotune


def run_with(folder, torch, magma_pays_from, left_out=(), **survey):
    def times(n, batch, state):
        magma = 50.0 if batch >= magma_pays_from else 200.0
        return {"stock": 100.0, "cusolver": 150.0, "magma_kept_queue": magma}

    run = made_up.imported(times)
    machine = replace(run.machines[0], fingerprint={"gpu": "Made-up GPU", "torch": torch}, **survey)
    cells = [cell for cell in run.cells if cell.route not in (*machine.unavailable, *left_out)]
    measurements_file.create(folder / "measurements.jsonl", replace(run, machines=(machine,), cells=cells))
    pipeline.fit_sources([str(folder)], FitOptions(), folder, lambda stage: None)
    return folder


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    return run_with(tmp_path_factory.mktemp("old"), "2.11", 4), run_with(
        tmp_path_factory.mktemp("new"), "2.12", 64
    )


def test_it_names_the_change_the_threshold_and_the_cost(runs):
    result = json.loads(autotune("compare", *runs, "--json").stdout)
    (entry,) = result["entries"]
    (move,) = entry["moved"]
    assert result["changes"] == ["torch was 2.11, and is now 2.12"]
    assert (move["batch"], move["old"], move["new"], move["cost"]) == (
        [3, 32],
        "magma_kept_queue",
        "stock",
        2,
    )
    assert result["regret"] == pytest.approx(2 ** (2 / 5), abs=1e-4)  # on two batch sizes of five
    assert entry["new"]["any"]["regret"] == 1
    assert "3–32" in autotune("compare", *(run / "dispatch.json" for run in runs)).stdout


@pytest.mark.parametrize(
    ("limit", "status"), [("1.3", 1), ("30 %", 1), ("1.33", 0), ("33%", 0), ("0.05", 2), ("nan", 2)]
)
def test_it_exits_1_past_the_regret(runs, limit, status):
    said = autotune("compare", *runs, "--max-regret", limit, expect=status).stderr
    assert ("regret" in said) == bool(status)


def test_a_run_against_itself_passes(runs):
    assert "No threshold has moved" in autotune("compare", runs[0], runs[0], "--max-regret", "1").stdout


@pytest.mark.slow
@pytest.mark.parametrize(("why", "status"), [("unsupported: it was removed", 0), ("wrong: for NaN", 1)])
def test_a_route_that_is_gone_costs_stocks_time_and_a_broken_one_fails(runs, tmp_path, why, status):
    new = run_with(tmp_path, "2.16", 4, unavailable={"magma_kept_queue": why})
    done = autotune("compare", runs[0], new, "--max-regret", "1.01", expect=status)
    assert "gone among the routes: magma_kept_queue" in done.stdout


@pytest.mark.slow
def test_a_route_that_was_never_tried_is_not_taken_for_gone(runs, tmp_path):
    new = run_with(tmp_path, "2.11", 4, left_out=["magma_kept_queue"])
    result = json.loads(autotune("compare", runs[0], new, "--json").stdout)
    figures = result["entries"][0]["old"]["any"]
    assert figures["untimed"] == figures["shapes"] * 4 > 0
    (note,) = (note for note in result["notes"] if "magma_kept_queue" in note)
    assert "NEW has no timings of magma_kept_queue" in note


def test_without_timings_there_are_moves_but_no_verdict(runs, tmp_path):
    (tmp_path / "new.json").write_bytes((runs[1] / "dispatch.json").read_bytes())
    assert "3–32" in autotune("compare", runs[0], tmp_path / "new.json").stdout
    assert (
        "no timings"
        in autotune("compare", runs[0], tmp_path / "new.json", "--max-regret", "2", expect=2).stderr
    )
    assert (
        "two of one kind"
        in autotune("compare", runs[0] / "thresholds.json", tmp_path / "new.json", expect=2).stderr
    )
    assert "no table at" in autotune("compare", tmp_path / "nowhere", runs[1], expect=2).stderr


def test_a_timings_file_is_fitted_on_the_way(runs):
    assert "3–32" in autotune("compare", runs[0], runs[1] / "measurements.jsonl").stdout
