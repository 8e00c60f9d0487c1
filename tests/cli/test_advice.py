"""What `autotune trace` advises. All timings here are made up, but for those from the recordings."""

import os
import re
import signal
import textwrap
from dataclasses import replace
from math import log2

import numpy as np
import pytest

from autotune.analysis.timings import shapes_of
from autotune.bench import estimates
from autotune.bench.advice import Adviser
from autotune.bench.savings import Timing
from autotune.cli.advice import Summary
from autotune.core.names import STOCK
from autotune.runtime import traced
from autotune.runtime.tally import Line
from autotune.runtime.traced import Traced
from autotune.storage import measurements_file, shipped
from tests.commands import autotune, running
from tests.ops.inputs import problem, rectangular


def calls_of(op, n, batch=1, calls=1, seconds=1.0, site="train.py:7", **facts):
    inputs = (("A", (batch, n, n)),)
    line = Line(op, "cuda", problem(op, n, batch), site=site, dtype="float32", inputs=inputs, **facts)
    return Traced(line, calls, seconds)


@pytest.fixture
def said(capsys):
    def summarise(calls, timing_of, checks=()):
        places = traced.by_place(sorted(calls, key=lambda each: -each.seconds))
        Summary(places, checks, wall_s=10).print(Adviser(timing_of, {"cuda"}))
        return re.sub(" +", " ", capsys.readouterr().err)

    return summarise


def test_sixty_batch_sizes_from_one_line_are_one_row_and_take_three_timings(said):
    asked = []

    def halved(shape, device):
        asked.append(shape.batch)
        return Timing("fused_thread", 0.1, 0.05)

    calls = [calls_of("inv", 4, batch, seconds=0.1) for batch in range(100, 160)]
    text = said([*calls, calls_of("inv", 4, 100, seconds=0.1, site="other.py:1")], halved)
    assert "inv train.py:7 float32 100×4×4 and 59 more 60 6.000 60.0% 3.000 s (30.0%)" in text
    assert "is expected to save 3.050 s (30.5%)." in text
    assert len(asked) == 4 and max(asked) > 140


@pytest.mark.parametrize(
    ("timing", "words"),
    [
        (Timing(STOCK, 1, 0.943), "none: the table chooses stock"),
        (Timing("blocked", 1, 0.98), "too little to tell"),
        (Timing("blocked", 1, 1.0001), "too little to tell"),
        (Timing("blocked", 4e-4, 2e-4), "too little to tell"),
    ],
)
def test_noise_is_never_a_saving(said, timing, words):
    text = said([calls_of("qr", 300)], lambda *_: timing)
    assert words in text and "is expected to save nothing" in text
    assert "0.000 s" not in text and "would save" not in text


def test_what_needs_any_signs_is_counted_apart(said):
    text = said([calls_of("svd", 900, seconds=4, shows_signs=True)], lambda *_: Timing("gram", 4, 1))
    assert "3.000 s (30.0%) with --signs any" in text
    assert (
        "Without flags, `autotune run` is expected to save nothing.\n--signs any would save 3.000 s" in text
    )


def test_a_loop_of_one_shape_is_worth_stacking_only_if_a_batch_is_much_faster(said):
    loop = [calls_of("eigh", 256, calls=24, seconds=0.24, shows_signs=True)]
    text = said(
        loop, lambda shape, _: Timing("tridiagonal", 0.01 * shape.batch, 0.002 + 5e-5 * (shape.batch - 1))
    )
    assert (
        "train.py:7: 24 calls of eigh on 1×256×256 take 48 ms in a loop, and 3.15 ms as one batch with"
        in text
    )
    assert "stacking them would save 0.045 s" in text
    assert "stack" not in said(
        loop, lambda shape, _: Timing("tridiagonal", 0.01 * shape.batch, 0.002 * shape.batch)
    )


def test_deferring_is_advised_with_what_it_changes(said):
    checks = [Traced(Line("cholesky", "cuda", site="filter.py:3", is_check=True), 5000, 0.12)]
    text = said([calls_of("cholesky", 6)], lambda *_: None, checks)
    assert "--errors deferred would skip 5000 waits for errors, which took 0.120 s (1.2%)" in text
    assert "filter.py:3" in text and "`except LinAlgError` around the call no longer fires" in text


def test_a_call_beyond_every_route_is_not_timed(said):
    assert "none: beyond every route" in said([calls_of("inv", 5000)], lambda *_: pytest.fail("it was timed"))


def test_a_total_says_what_it_leaves_out(said):
    calls = [calls_of("qr", 300), calls_of("eigh", 300, seconds=5, site="other.py:1")]
    text = said(calls, lambda shape, _: Timing("blocked", 1, 0.5) if shape.op == "qr" else None)
    assert "save 0.500 s (5.0%). That leaves out 1 line with no figure, which took 5.00 s." in text


def test_an_estimate_for_a_card_counts_only_a_cards_routes_and_promises_nothing_without_a_recording(capsys):
    on_cpu = [
        replace(each, line=replace(each.line, device="cpu"))
        for each in map(calls_of, ("inv", "qr"), (3000, 9))
    ]
    Summary(traced.by_place(on_cpu), (), 10, "h200").print(Adviser(None, {"cpu"}, is_estimate=True))
    text = capsys.readouterr().err
    assert "beyond every route" in text and "no recorded shape is near" in text and "save nothing" not in text


@pytest.mark.slow
def test_estimates_of_recorded_times_hold_without_the_shapes_within_twice_their_size():
    runs = map(measurements_file.read, shipped.recorded_on("h200", ["eigh"]))
    shapes = shapes_of(
        cell for run in runs for cell in run.cells if cell.problem.op_and_dtype == ("eigh", "float32")
    )
    errors = []
    for shape in shapes[::9]:
        own = shape.problem
        far = [
            s for s in shapes if abs(log2(s.problem.n / own.n)) + abs(log2(s.problem.batch / own.batch)) >= 1
        ]
        for route, us in shape.times["fast"].items():
            if seconds := estimates.seconds_from(far, own, route):
                errors.append(2 ** abs(log2(seconds * 1e6 / us)))
    assert len(errors) > 100 and np.median(errors) < 1.25 and np.percentile(errors, 90) < 2


@pytest.mark.slow
def test_an_estimate_comes_from_a_recorded_shape_that_is_near():
    timing_of = estimates.from_recordings("h200", ["svd"])
    near = timing_of(rectangular("svd", 2000, 2000, 1, full_matrices=False), "cpu")
    assert near.route == "gram" and 0.2 < near.stock_s < 0.4 and near.stock_s > 10 * near.enabled_s
    assert timing_of(rectangular("svd", 16000, 16000, 1, full_matrices=False), "cpu") is None


@pytest.fixture
def program(tmp_path):
    def write(code):
        (tmp_path / "program.py").write_text("import torch\n" + textwrap.dedent(code))
        return tmp_path / "program.py"

    return write


@pytest.mark.slow
def test_without_a_gpu_a_cards_table_gives_estimates_and_no_file_is_needed(program, tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    code = """
        factor = torch.eye(256) + 0.01
        for _ in range(24):
            torch.linalg.eigh(factor)
        torch.nn.init.orthogonal_(torch.empty(40, 40))
    """
    said = autotune("trace", "--table", "H200", program(code), cwd=tmp_path).stderr
    assert re.search(r"eigh +program.py:5 +float32 256×256 +24 .* about 0\.\d+ s with --signs any", said)
    assert re.search(r"qr +program.py:6 ", said)  # and not a line of PyTorch's
    assert "as one batch" in said and "estimates for an H200" in said and "trace with --out calls.csv" in said
    assert [path.name for path in tmp_path.glob("*.csv")] == []


@pytest.mark.slow
def test_no_sweep_is_advised_for_calls_that_no_route_takes(program):
    said = autotune("trace", program("torch.linalg.matrix_exp(torch.eye(70).expand(9, 70, 70))")).stderr
    assert "beyond every route" in said and "autotune sweep" not in said


@pytest.mark.slow
def test_ctrl_c_still_gives_the_summary(program):
    code = """
        import time
        torch.linalg.cholesky(torch.eye(3))
        print("ready", flush=True)
        time.sleep(60)
    """
    with running("trace", program(code), prepare=os.setsid) as process:
        assert process.stdout.readline() == "ready\n"
        process.send_signal(signal.SIGINT)
        said = process.communicate(timeout=50)[1]
    assert re.search(r"cholesky .*program.py:4 +float32 3×3 +1 ", said) and "torch.linalg took" in said
    assert process.returncode == -signal.SIGINT
