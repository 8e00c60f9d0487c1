import json
import math
import re
from dataclasses import replace

import pytest

from autotune import load_table, pipeline
from autotune.analysis.options import FitOptions
from autotune.core.measurements import SCORE
from autotune.fit import patch
from autotune.fit.tables import fit
from autotune.report import summary, thresholds
from autotune.storage import measurements_file, shipped
from tests import made_up
from tests.commands import autotune

UNSEEN = {"sizes": (3, 6, 12, 24, 48, 96, 192), "batches": (2, 8, 32, 128)}


def timings(seen, unseen=None, op="lu_factor"):
    """Each gives the time of cublas_batched. Stock takes 100."""

    def run(time, **grid):
        return made_up.imported(lambda n, b, s: {"stock": 100, "cublas_batched": time(n, b)}, op=op, **grid)

    # From n 256 the newest PyTorch has a kernel of its own, which no patch may replace.
    fitted, scored = run(seen, sizes=(2, 4, 8, 16, 32, 64, 128, 200, 255)), run(unseen or seen, **UNSEEN)
    return replace(fitted, cells=fitted.cells + tuple(replace(cell, use=SCORE) for cell in scored.cells))


def halved_if_large(n, batch):
    return 50 if n > 22 else 130


def test_the_recommendation_has_the_gain_its_interval_and_the_worst_loss():
    result = fit(
        timings(halved_if_large, lambda n, b: 125 if (n, b) == (96, 8) else halved_if_large(n, b)),
        FitOptions(),
    )
    figures = result.tables["patch"].entries["lu_factor", "float32"].evidence["over_stock"]
    assert figures["gain"] == pytest.approx((2**15 * 0.8) ** (1 / 28), abs=1e-4)
    spread = 1.96 * 0.36 / math.sqrt(28)  # of the mean of the logarithms
    assert figures["interval"] == pytest.approx(
        [figures["gain"] * math.exp(s * spread) for s in (-1, 1)], rel=0.02
    )
    sentence = summary.advice(result)[0]
    assert sentence.startswith("To patch PyTorch, use patch.json. With 1 rule for lu_factor, it gains 1.44×")
    assert sentence.endswith("is 1.25× (lu_factor float32, n 96, batch 8).")


@pytest.mark.parametrize(
    ("seen", "unseen", "why"),
    [
        (lambda n, b: 130, None, "no rule beats stock"),
        (halved_if_large, lambda n, b: 130, "no sure gain"),
        (halved_if_large, lambda n, b: 90 if (n, b) == (96, 8) else 100, "no sure gain"),
        (halved_if_large, lambda n, b: 300 if (n, b) == (96, 8) else 20, "a loss over 2×"),
        (halved_if_large, lambda n, b: "failed" if (n, b) == (96, 8) else 20, "a chosen route failed"),
    ],
)
def test_rules_that_may_lose_are_never_recommended(seen, unseen, why):
    result = fit(timings(seen, unseen), FitOptions())
    assert ([verdict.why_left_out for verdict in result.verdicts], "patch" in result.tables) == ([why], False)
    assert "There is no table here to patch PyTorch with" in " ".join(summary.advice(result))


def test_a_dispatch_table_that_loses_is_not_recommended_either():
    result = fit(timings(halved_if_large, lambda n, b: 130), FitOptions())
    assert thresholds.for_speed(result.tables["dispatch"]) == "dispatch.json gains nothing over stock."


@pytest.mark.parametrize(
    ("run", "reason"),
    [
        (timings(halved_if_large, op="inv"), "computes inv through lu_factor and lu_solve"),
        (made_up.imported(lambda n, b, s: {"a": 1, "b": 2}, op="lu_factor"), "Stock was not timed"),
        (made_up.imported(lambda n, b, s: {"stock": 2, "mine": 1}, op="lu_factor"), "known to have"),
    ],
)
def test_the_summary_says_why_there_is_no_patch(run, reason):
    assert reason in " ".join(summary.advice(fit(run, FitOptions())))


def test_a_patch_from_a_whole_sweep_has_only_pytorchs_routines_and_no_state(wide_fit):
    entries = wide_fit.tables["patch"].entries.values()
    assert "lu_factor" in {entry.op for entry in entries}
    assert not any(entry.depends_on_state for entry in entries)
    routes = {route for entry in entries for route in entry.routes}
    assert "cublas_batched" in routes and not routes & {
        "fused_thread",
        "blocked",
        "magma_kept_queue",
        "magma",
    }


def test_many_shapes_get_the_interval_that_resampling_would_give(monkeypatch):
    logs = [0.0, 0.0, 0.0, 0.7] * 800
    normal = patch._interval(logs)
    monkeypatch.setattr(patch, "_NORMAL_FROM", 10**6)
    assert normal == pytest.approx(patch._interval(logs), abs=1e-3)


@pytest.mark.slow
def test_a_new_fit_removes_an_earlier_patch_and_no_other_file(tmp_path):
    def fit_into(folder, run):
        (tmp_path / "timings.jsonl").write_bytes(measurements_file.encode(run))
        pipeline.fit_sources([str(tmp_path / "timings.jsonl")], FitOptions(), folder, lambda stage: None)
        return folder / "patch.json"

    path = fit_into(tmp_path / "run", timings(halved_if_large))
    assert load_table(path).kind == "patch"
    for old, kinds in ((path, ["patch"]), (path.parent, ["dispatch"])):
        assert [entry["table"] for entry in pipeline.compare(str(old), str(path.parent))["entries"]] == kinds
    assert not fit_into(path.parent, timings(lambda n, b: 130)).exists()
    path.write_text("mine")
    assert fit_into(path.parent, timings(lambda n, b: 130)).read_text() == "mine"


@pytest.mark.slow
def test_from_timings_alone_it_finds_the_cliffs_of_eigh_svd_and_qr(tmp_path):
    flags = ("--ops", "eigh,svd,qr", "--dtypes", "float32", "--routes", "pytorch")
    result = json.loads(autotune("fit", "h100", *flags, "--out", tmp_path, "--json").stdout)
    cliffs = {(c["op"], c["kind"], c["axis"], c["sides"][1][c["axis"]]): c for c in result["cliffs"]}
    eigh = cliffs["eigh", "jump", "n", 33]
    assert (eigh["library_route"]["route"], eigh["library_route"]["removes"]) == ("cusolver_batched", True)
    assert [next(iter(side["launches"]))[:5] for side in eigh["sides"]] == ["sytrd", "syevb"]
    assert cliffs["svd", "jump", "n", 33]["library_route"] is None
    assert cliffs["svd", "jump", "m", 33]["library_route"]["route"] == "cusolver_qr_first"
    few, more = (sum(side["launches"].values()) for side in cliffs["qr", "loop", "batch", 16]["sides"])
    assert more > 3 * few > 0
    (rule,) = load_table(tmp_path / "patch.json").entries["eigh", "float32"].rules["any"]
    assert (rule.box.n.low, rule.route) == (33, "cusolver_batched")


def test_a_patch_leaves_alone_a_kernel_that_only_newer_releases_have():
    run = made_up.imported(
        lambda n, b, s: {"stock": 100, "cublas_batched": 50}, op="lu_factor", sizes=(8, 64, 300, 600)
    )
    result = fit(run, FitOptions())
    patched, dispatch = result.tables["patch"], result.tables["dispatch"]
    assert [patched.choose("lu_factor", "float32", 300, batch) for batch in (1, 4)] == [
        "cublas_batched",
        "stock",
    ]
    assert dispatch.choose("lu_factor", "float32", 300, 4) == "cublas_batched"


def test_a_patch_says_what_it_has_left_to_gain_on_the_newest_release():
    notes = " ".join(load_table(shipped.ROOT / "models/h100-patch/patch.json").notes)
    assert re.search(r"torch 2\.\d+ already runs the patch's routine on .* estimated gain of 1\.00×", notes)
