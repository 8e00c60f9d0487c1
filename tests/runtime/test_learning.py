"""Learning on first use, on the CPU and on a made-up clock that only the routes move."""

import itertools
import json
import math
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
import torch

import autotune
from autotune import AutotuneWarning
from autotune.core.classes import class_of
from autotune.core.lesson import Lesson
from autotune.core.problem import Problem
from autotune.core.spans import Span
from autotune.errors import FLAGGED, LeftToStockError, PastLimitError
from autotune.ops import checking, stock
from autotune.ops.registry import OPS, routes_of
from autotune.runtime import backends, dispatcher, learning, race
from autotune.storage import lesson_file
from tests.ops.inputs import arguments, problem
from tests.runtime.calls import assert_same
from tests.runtime.machine import CHECKED, FIRST, SECOND, TABLE, THIRD, raising
from tests.runtime.tables import forcing, portable

SAMPLE = Path(__file__).parents[1] / "samples/lesson-version-1.json"


def test_a_class_rounds_each_size_up_and_keeps_the_options():
    assert class_of(problem("cholesky_solve", 17, 1, "float64", 4, True)) == problem(
        "cholesky_solve", 32, 1, "float64", 4, True
    )
    assert class_of(Problem("inv", "float32", 2, 1025)).shape == (2, 2048)


def test_the_winner_is_kept_and_a_second_process_times_nothing(machine, outcomes):
    machine.us[SECOND] = 50
    with autotune.enable(TABLE):
        assert machine.invert().keys() == {"stock", FIRST, SECOND, THIRD}
        assert machine.invert() == machine.invert(7, 3) == {SECOND: 1}
    machine.restart()
    with autotune.enable(TABLE):
        assert machine.invert() == {SECOND: 1}
        assert len(machine.invert(8, 5)) == 4  # another class
    assert (outcomes(), len(machine.files)) == ({SECOND: 5}, 2)


def test_a_route_for_large_matrices_is_not_judged_by_the_call_that_plans(machine):
    def after_planning(answer):
        machine.us[FIRST] = 20_000
        return answer

    spec = replace(routes_of("inv", "cpu")[FIRST], is_for_large_matrices=True)
    machine.flaws[FIRST], stocks = after_planning, dispatcher.stock_releasing_gil("linalg_inv_ex")
    for n in (5, 8):  # by the second, the route has loaded its code
        machine.us |= {"stock": 40_000, FIRST: 150_000}
        lesson = race.Race(problem("inv", n), backends.named("cpu"), -1, 0, race.Faults()).run([spec], stocks)
        assert lesson.routes_us == {FIRST: pytest.approx(20_000)}


def test_a_short_call_that_starts_slowly_stays_in_the_race(machine):
    calls = itertools.count(1)

    def warming_up(answer):
        if next(calls) == 2 + race.BURST:
            machine.us[FIRST] = 20
        return answer

    machine.us |= {FIRST: 70, SECOND: 25}
    machine.flaws[FIRST] = warming_up
    with autotune.enable(TABLE):
        machine.invert()
    assert learning.memory.taught[-1].lesson.routes_us[FIRST] == pytest.approx(20)


def test_it_times_seeded_input_and_leaves_the_programs_generator_alone(machine):
    before = torch.get_rng_state()
    with autotune.enable(TABLE):
        machine.invert()
    assert torch.equal(torch.get_rng_state(), before)
    assert {matrices.shape for matrices in machine.inputs} == {(4, 8, 8)}
    assert [bool(matrices.triu(1).any()) for matrices in machine.inputs[-2:]] == [True, False]


@pytest.mark.parametrize(
    "flaw",
    [
        lambda answer: (answer[0] * 1.001, answer[1]),
        lambda answer: (answer[0].contiguous(), answer[1]),
        lambda answer: (answer[0], answer[1] + 1),
    ],
    ids=["values", "strides", "info"],
)
def test_a_wrong_route_is_rejected_and_never_answers(flaw, machine, monkeypatch):
    machine.flaws[FIRST] = flaw
    with autotune.enable(TABLE), pytest.warns(AutotuneWarning, match=f"{FIRST} failed its check"):
        assert machine.invert()[FIRST] == 1
        assert machine.invert() == {SECOND: 1}
        monkeypatch.setattr(backends.Cpu, "is_busy", lambda self, index: True)
        assert machine.invert(4, 100) == {"stock": 1}  # nor where nothing could be learnt
    machine.restart()
    with autotune.enable(TABLE):
        assert machine.invert() == {SECOND: 1}


def test_routes_that_do_not_beat_stock_clearly_are_rejected(machine, outcomes):
    machine.us |= {FIRST: 4000, SECOND: 390, THIRD: 500}
    with autotune.enable(TABLE):
        machine.invert()
        assert machine.invert() == {"stock": 1}
    assert outcomes() == {"no route beat stock on first use": 2}


@pytest.mark.parametrize("stock_us", [50, 900, 5e3, 4e4, 1e6])
@pytest.mark.parametrize("share", [0.1, 0.5, 0.95])
def test_a_class_costs_at_most_50_ms_and_three_of_stocks_calls(stock_us, share, machine):
    with autotune.enable(TABLE):
        machine.invert(8, 1)  # a route's very first call may load code, and is made twice
        machine.us = dict.fromkeys(machine.us, share * stock_us) | {"stock": stock_us}
        before = machine.now
        machine.invert()
    taught = learning.memory.taught[-1]
    assert taught.lesson.routes_us[FIRST] == pytest.approx(share * stock_us)
    assert taught.total_s < machine.now - before
    assert taught.total_s <= 0.05 + 3 * stock_us / 1e6


def test_a_slow_first_call_of_stock_does_not_count_against_it(machine):
    machine.us = {"stock": 5e5, FIRST: 5e3, SECOND: 5e3, THIRD: 5e3}
    machine.flaws["stock"] = lambda answer: machine.us.update(stock=2e3) or answer
    with autotune.enable(TABLE):
        machine.invert()
        assert machine.invert() == {"stock": 1}


def test_ever_changing_shapes_spend_a_bounded_share(machine):
    machine.us = {name: 400 * us for name, us in machine.us.items()}
    started = machine.now
    with autotune.enable(TABLE):
        for n, batch in [(2**n, 2**batch) for n in range(5) for batch in range(9)] * 3:
            machine.invert(n, batch)
    costs = [taught.total_s for taught in learning.memory.taught]
    assert 5 < len(costs) < 45
    assert sum(costs) <= learning.ALLOWANCE_S + learning.SHARE * (machine.now - started) + max(costs)


def test_stock_is_not_run_where_it_is_hopeless(machine, monkeypatch):
    monkeypatch.setattr(stock.Stock, "is_hopeless", lambda self, problem: True)
    with autotune.enable(TABLE):
        assert "stock" not in machine.invert()
        assert machine.invert() == {FIRST: 1}


def test_stock_is_hopeless_where_it_solves_a_long_batch_in_a_loop():
    long = problem("cholesky_solve", 8, 1000, nrhs=8)
    builds = [stock.Stock("2.11.0", has_magma=False), stock.Stock("2.11.0"), stock.Stock("2.16.0", False)]
    assert [build.is_hopeless(long) for build in builds] == [True, False, False]
    assert not builds[0].is_hopeless(problem("cholesky_solve", 8, 1000, nrhs=1))


def test_no_learning_when_it_is_turned_off_or_another_table_is_named(machine):
    with autotune.enable(TABLE, learn=False):
        assert machine.invert() == {FIRST: 1}
    with autotune.enable(forcing("inv", THIRD)):
        assert machine.invert() == {THIRD: 1}
    assert not machine.files


def test_no_learning_in_deterministic_mode(machine):
    torch.use_deterministic_algorithms(True)
    try:
        with autotune.enable(TABLE):
            assert machine.invert() == {FIRST: 1}
    finally:
        torch.use_deterministic_algorithms(False)
    assert not machine.files


def declining_the_timed_input(machine):
    def flaw(answer):
        if answer[0].shape != CHECKED and machine.inputs[-1].triu(1).any():
            raise LeftToStockError(FLAGGED)
        return answer

    return flaw


@pytest.mark.filterwarnings("error")
def test_an_unlikely_route_that_declines_the_timed_input_has_not_failed(machine):
    machine.us[THIRD], machine.flaws[SECOND] = 50, declining_the_timed_input(machine)
    with autotune.enable(TABLE):
        machine.invert()
        assert (machine.invert(), len(machine.files)) == ({THIRD: 1}, 1)


@pytest.mark.parametrize("hindrance", ["busy", "busy by the end", "no room", "out of memory", "hard input"])
@pytest.mark.filterwarnings("error")
def test_a_hindrance_teaches_nothing_and_it_tries_again_later(hindrance, machine):
    machine.us[SECOND] = 50
    with autotune.enable(TABLE):
        with pytest.MonkeyPatch.context() as patch:
            if hindrance == "no room":
                patch.setattr(backends.Cpu, "has_free", lambda self, index, size: False)
            elif hindrance == "out of memory":
                patch.setitem(machine.flaws, THIRD, raising(torch.OutOfMemoryError()))
            elif hindrance == "hard input":
                patch.setitem(machine.flaws, FIRST, declining_the_timed_input(machine))
            else:
                patch.setattr(backends.Cpu, "is_busy", lambda *_: hindrance == "busy" or bool(machine.calls))
            machine.invert()
            assert (machine.invert(), machine.files) == ({FIRST: 1}, [])
        machine.now += 1
        machine.invert()
        assert (machine.invert(), len(machine.files)) == ({SECOND: 1}, 1)


def test_on_a_gpu_that_stays_busy_it_stops_asking(machine, monkeypatch):
    asked = []
    monkeypatch.setattr(backends.Cpu, "is_busy", lambda self, index: asked.append(index) or True)
    with autotune.enable(TABLE):
        for _ in range(50):
            machine.now += 100
            assert machine.invert() == {FIRST: 1}
    assert len(asked) == learning.MAX_TRIES


def test_a_route_that_raises_is_not_held_against_the_next_process(machine):
    machine.flaws[SECOND] = raising(RuntimeError("CUSOLVER_STATUS_INTERNAL_ERROR"))
    with autotune.enable(TABLE), pytest.warns(AutotuneWarning, match=f"{SECOND} failed on"):
        machine.invert()
        assert (machine.invert(), machine.files) == ({FIRST: 1}, [])


def test_a_route_that_the_card_is_too_small_for_gives_way_to_the_next(machine):
    with autotune.enable(TABLE):
        machine.invert(7)
        machine.flaws[FIRST] = raising(PastLimitError())
        assert machine.invert(8) == {FIRST: 1, "stock": 1}
        assert (machine.invert(8), machine.invert(8)) == ({SECOND: 1}, {SECOND: 1})


def test_a_home_that_cannot_be_written_breaks_nothing(machine, tmp_path):
    (tmp_path / "cache").write_text("a file, where the folder should be")
    for calls in (4, 1):
        with autotune.enable(TABLE):
            assert len(machine.invert()) == calls


@pytest.mark.parametrize(
    "damage",
    [
        lambda text: text[:40],
        lambda text: "",
        lambda text: "[" * 10**5,
        lambda text: json.dumps(json.loads(text) | {"version": 99}),
        lambda text: json.dumps(json.loads(text) | {"routes_us": {THIRD: -1}}),
        lambda text: json.dumps(json.loads(text) | {"routes_us": [THIRD]}),
        lambda text: text.replace('"n": 8', '"n": 80'),
    ],
)
@pytest.mark.filterwarnings("error")
def test_a_damaged_lesson_is_learnt_again(damage, machine):
    with autotune.enable(TABLE):
        machine.invert()
    (path,) = machine.files
    sound = path.read_text()
    path.write_text(damage(sound))
    machine.restart()
    with autotune.enable(TABLE):
        assert len(machine.invert()) == 4
    assert path.read_text() == sound


def test_a_lesson_holds_for_one_machine_and_one_set_of_tables(machine, monkeypatch):
    with autotune.enable(TABLE):
        machine.invert()
    with autotune.enable(portable("inv", {SECOND: Span(1, 64)})):
        assert machine.invert().keys() == {"stock", SECOND}
    monkeypatch.setattr(backends.Cpu, "fingerprint", lambda self, index: {"cpu": "another"})
    with autotune.enable(TABLE):
        assert len(machine.invert()) == 4


def test_within_its_class_a_lesson_claims_no_more_than_it_has_seen():
    lesson = Lesson(Problem("inv", "float32", 200, 5), 1000, {"loop": 800, "streams": 850})

    def choose(n, batch, expected):
        return lesson.choose(Problem("inv", "float32", n, batch), expected, lambda route: True)

    assert [choose(200, 5, "stock"), choose(200, 8, "stock")] == ["loop", "stock"]
    assert [choose(200, 8, "streams"), choose(130, 5, "fused_block")] == ["streams", None]


def test_a_route_overrules_the_table_only_if_it_makes_up_for_being_called_from_python():
    shape = Problem("inv", "float32", 4, 68)

    def choose(other_us):
        lesson = Lesson(shape, 100, {"fused_warp": 30, "fused_thread": other_us})
        return lesson.choose(shape, "fused_warp", lambda route: True)

    assert [choose(29), choose(20), choose(15)] == ["fused_warp", "fused_warp", "fused_thread"]


def test_a_stored_lesson_opens_whole():
    document = json.loads(SAMPLE.read_text())
    lesson = lesson_file.read(SAMPLE, problem("cholesky_solve", 32, 8, nrhs=4, upper=True))
    assert json.loads(lesson_file.encode(lesson, document["fingerprint"])) == document


@pytest.mark.parametrize("op", OPS)
@pytest.mark.parametrize("upper", [False, True])
@pytest.mark.filterwarnings("error::autotune.AutotuneWarning")
def test_every_op_learns_under_the_programs_own_settings(op, upper, monkeypatch):
    monkeypatch.setattr(learning, "memory", learning.Memory())
    route = [*routes_of(op, "cpu")][1]
    given, call = arguments(op, upper=upper), checking.reference(op).stock
    expected = call(*given)
    torch.set_default_dtype(torch.float16)
    try:
        with (
            autotune.enable(portable(op, {route: Span(1, 64)}), signs="any"),
            torch.autocast("cpu"),
            torch.inference_mode(),
        ):
            assert_same(call(*given), expected)
    finally:
        torch.set_default_dtype(torch.float32)
    (taught,) = learning.memory.taught
    assert (list(taught.lesson.routes_us), math.isfinite(taught.lesson.stock_us)) == ([route], True)


def test_it_learns_inside_vmap_and_a_backward_pass(monkeypatch):
    monkeypatch.setattr(learning, "memory", learning.Memory())
    matrices = arguments("inv", 5, 6)[0]
    gradient = torch.func.vmap(torch.func.grad(lambda matrix: torch.linalg.inv(matrix).sum()))
    expected = gradient(matrices)
    with autotune.enable(TABLE):
        assert_same(gradient(matrices), expected)
    assert [taught.lesson.problem.shape for taught in learning.memory.taught] == [(5, 6)]


def test_a_check_that_the_programs_precision_spoils_is_made_again(monkeypatch):
    given, multiply = arguments("inv", 16, 1000), torch.Tensor.__matmul__
    answer = torch.linalg.inv_ex(*given)

    class Rough(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, types, operands=(), keywords=None):
            is_rough = function in (multiply, torch.Tensor.matmul) and operands[0].dtype == torch.float32
            operands = [each.half().float() for each in operands] if is_rough else operands
            return function(*operands, **keywords or {})

    with Rough():
        assert checking.why_wrong("inv", given, answer)
        assert checking.why_a_sample_is_wrong("inv", given, answer) is None
        answer.inverse[-1, 0, 0] += 0.01
        assert checking.why_a_sample_is_wrong("inv", given, answer)


@pytest.mark.slow
@pytest.mark.whole_cpu
def test_eight_processes_that_learn_at_once_lose_nothing(tmp_path):
    code = """if True:
        import sys, torch, autotune
        from autotune.runtime import learning
        from tests.runtime.machine import TABLE
        torch.set_num_threads(1)
        learning.ALLOWANCE_S = 1e6
        autotune.enable(TABLE)
        print(flush=True), input()
        for batch in [2**power for power in range(8)]:
            for n in (2, 4) if sys.argv[1] == "0" else (2, 8):
                torch.linalg.inv(torch.eye(n).repeat(batch * 2 ** int(sys.argv[2]), 1, 1))
    """
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    learners = [
        subprocess.Popen([sys.executable, "-c", code, str(i % 2), str(i // 2)], **pipes) for i in range(8)
    ]
    for learner in learners:
        learner.stdout.readline()
    for learner in learners:
        print(file=learner.stdin, flush=True)
    assert [learner.communicate() and learner.returncode for learner in learners] == [0] * 8
    paths = [path for path in (tmp_path / "cache").rglob("*") if path.is_file()]
    stored = sorted((d["n"], d["batch"]) for path in paths for d in [json.loads(path.read_text())["problem"]])
    assert stored == [(n, 2**power) for n in (2, 4, 8) for power in range(11)]
