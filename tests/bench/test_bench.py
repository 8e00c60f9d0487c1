import gzip
import json

import pytest
import torch

from autotune.bench import figures, manager, shapes
from autotune.cli.bench import print_bench
from autotune.core.problem import Problem
from autotune.core.spans import Span
from autotune.runtime import selection, tally
from autotune.runtime.rerouting import Rerouting
from autotune.storage import shipped
from tests.commands import autotune
from tests.runtime.counting import outcomes_in
from tests.runtime.tables import forcing, portable, saved
from tests.values import range_of


def test_the_shapes_are_seeded_distinct_and_in_range():
    drawn = shapes.drawn(400, 0, "cuda")
    assert drawn == shapes.drawn(400, 0, "cuda") != shapes.drawn(400, 1, "cuda")
    assert len(set(drawn)) == 400
    assert sum(problem.dtype == "float32" for problem in drawn) == 200
    assert all(
        2 <= p.n <= 2048 and p.batch <= 2**17 and p.elements <= 2**26 and p.work <= 2**35 for p in drawn
    )
    assert max(p.n for p in drawn) > 1024


def row(n, gain, *again):
    def times(each):
        return {mode: {"stock": 100 * each, "enabled": 100} for mode in shapes.MODES}

    described = {
        "op": "inv",
        "dtype": "float32",
        "n": n,
        "batch": 1,
        "route": "fused_thread",
        "floor_us": 10,
        "peers_us": {"jax": 50 * n},
    }
    return {**described, "times_us": times(gain), "again_us": list(map(times, again))}


def test_a_loss_counts_only_when_it_is_seen_again():
    rows = [row(1, 8), row(2, 0.5, 1.0, 1.1), row(4, 0.25, 0.8, 1.0)]
    assert [bool(figures.apparent_losses(each)) for each in rows] == [False, True, True]
    found = figures.of({"shapes": rows, "workload": [], "peers": {"jax": "1"}, "passed_on": []})
    single = found["modes"]["single"]
    assert (single["confirmed_under_0.9"], single["worst"], single["gain"]) == (1, 0.8, pytest.approx(1))
    assert found["peers"]["jax"] == {"shapes": 3, "gain": pytest.approx(1), "ahead_on": 1}


def test_five_further_rounds_confirm_a_loss_and_a_call_that_is_passed_on_is_judged_by_its_time():
    rows = [
        row(2, 0.5, 0.5, 0.5, 1, 1, 1),
        row(3, 0.9, *[0.9] * 5),
        row(4, 0.9, *[0.9] * 5) | {"route": "stock"},
    ]
    found = figures.of({"shapes": [], "other_ops": rows, "workload": [], "peers": {}, "passed_on": []})["ops"]
    assert [found["inv"][key] for key in ("rerouted", "confirmed_under_0.95", "most_added_us")] == [2, 1, 10]


def test_the_other_ops_shapes_are_mostly_small():
    drawn = shapes.drawn_for("cholesky_solve", 240, 0, "cuda")
    small, large = drawn[:240], drawn[240:]
    assert all(2 <= p.n <= 128 and p.largest_input <= 2**24 for p in small)
    assert (len(large), min(p.n for p in large) > 128) == (30, True)
    assert 60 < sum(p.values_by_name["nrhs"] == 1 for p in small) < 110


@pytest.mark.slow
@pytest.mark.whole_cpu
def test_other_ops_and_learning(tmp_path, capsys):
    table = saved(portable("cholesky", {"lapack_loop": Span(1, 64)}), tmp_path)
    words = "bench", "--cpu", "--table", table, "--ops", "cholesky", "--shapes", 8, "--json"
    first, second = (json.loads(autotune(*words).stdout) for _ in range(2))
    assert (first["figures"]["ops"]["cholesky"]["shapes"], bool(first["lessons"])) == (9, True)
    assert second["lessons"] == []
    print_bench(first)
    assert f"Learning {len(first['lessons'])} classes" in capsys.readouterr().out


@pytest.mark.slow
@pytest.mark.whole_cpu
def test_through_real_workers(tmp_path, capsys):
    table = saved(
        forcing("inv", "lapack_solve", covered=range_of(Span(2, 64), Span(1, 999), 2**30, 2**40)), tmp_path
    )
    too_large = "inv,float32,4096,1000"
    rows = ["op,dtype,n,batch", "cholesky,float64,5,2", "solve,float32,3,1", too_large]
    (tmp_path / "calls.csv").write_text("\n".join(rows))
    words = ["--table", table, "--shapes", 3, "--workload", tmp_path / "calls.csv", "--json"]
    document = json.loads(autotune("bench", "--cpu", *words).stdout)
    assert [each["route"] for each in document["shapes"]] == ["lapack_solve"] * 3
    assert [each["route"] for each in document["workload"]] == ["stock", "stock"]
    assert document["figures"]["peers"]["numpy"]["shapes"] == 3
    assert [each["problem"] for each in document["passed_on"]] == ["inv float32, n 1, batch 1"]
    print_bench(document)
    printed = capsys.readouterr().out
    for text in ("forward and backward", "Over numpy", "cholesky float64", "solve float32", "left out"):
        assert text in printed


def test_a_peer_that_fails_loses_one_shape():
    notes = []
    peer = manager._Peer("numpy", 0, notes)
    try:
        peer.open()
        assert peer.measure(Problem("inv", "no dtype", 2, 1)) is None
        assert peer.measure(Problem("inv", "float32", 2, 1)) > 0
    finally:
        peer.end()
    assert len(notes) == 1


def test_wrong_calls():
    assert "exactly one" in autotune("bench", expect=2).stderr
    assert "no table to time" in autotune("bench", "--cpu", expect=1).stderr


@pytest.mark.parametrize("name", ["data/bench/h200.json.gz", "tests/samples/bench-version-1.json.gz"])
def test_a_recorded_bench_gives_its_figures_again(name, capsys):
    document = json.loads(gzip.decompress((shipped.ROOT / name).read_bytes()))
    print_bench(document)
    assert "forward and backward" in capsys.readouterr().out
    assert figures.of(document)["modes"] == {
        mode: pytest.approx(own) for mode, own in document["figures"]["modes"].items()
    }


def test_only_the_enabled_side_is_rerouted_however_often_a_bench_switches(tmp_path):
    counts = tally.Tally(str(tmp_path))
    rerouting = Rerouting(selection.select(forcing("inv", "lapack_solve"), True), counts)
    for turn in range(1, 4):
        rerouting.start()
        try:
            torch.linalg.inv_ex(torch.eye(3))
        finally:
            rerouting.stop()
        torch.linalg.inv_ex(torch.eye(3))
        assert outcomes_in(tmp_path) == {"lapack_solve": turn}
