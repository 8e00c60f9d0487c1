"""Learning on a real card. It must be quiet, since a busy one teaches nothing."""

import json
import subprocess
import sys
import textwrap
import threading

import pytest
import torch

import autotune
from autotune import AutotuneWarning
from autotune.core.spans import Span
from autotune.ops import checking, plugins
from autotune.runtime import learning
from tests.commands import wait_for
from tests.ops.inputs import arguments_for, problem
from tests.runtime.calls import assert_same
from tests.runtime.tables import portable

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.whole_gpu,
    pytest.mark.filterwarnings("error::autotune.AutotuneWarning"),
]


@pytest.fixture(autouse=True)
def taught(monkeypatch):
    monkeypatch.setattr(learning, "memory", learning.Memory())
    monkeypatch.setattr(plugins, "_registry", {})
    return learning.memory.taught


def invert(n=4, batch=64):
    matrices = 2 * torch.eye(n, device="cuda").repeat(batch, 1, 1)
    return torch.linalg.inv_ex(matrices).inverse, matrices / 4


def planted(route):
    return portable("inv", {route: Span(1, 4), "fused_thread": Span(5, 8)}, {"gpu": "Made-up GPU"})


def test_a_planted_wrong_route_is_rejected(taught, outcomes):
    @autotune.route("planted")
    def transposed(matrices):
        inverse, info = torch.linalg.inv_ex(matrices)
        return inverse.mT.clone(), info

    with autotune.enable(planted("planted")), pytest.warns(AutotuneWarning, match="planted failed its check"):
        assert_same(*invert()), assert_same(*invert())
    assert (list(taught[0].lesson.rejected), outcomes()) == (["planted"], {"fused_thread": 2})


def test_a_planted_slow_route_is_rejected(taught, outcomes):
    @autotune.route("planted")
    def sleepy(matrices):
        torch.cuda._sleep(5_000_000)
        return torch.linalg.inv_ex(matrices)

    with autotune.enable(planted("planted")):
        assert_same(*invert()), assert_same(*invert())
    assert (list(taught[0].lesson.routes_us), outcomes()) == (
        ["planted", "fused_thread"],
        {"fused_thread": 2},
    )


@pytest.mark.parametrize(
    "shape",
    [
        problem("inv", 40, 30),
        problem("inv", 1, 7, "complex64"),
        problem("lu_factor", 64, 100),
        problem("cholesky", 24, 9, upper=True),
        problem("cholesky_solve", 64, 64, nrhs=64, upper=True),
        problem("cholesky_inverse", 100, 4, "float64"),
    ],
    ids=str,
)
def test_it_learns_under_tf32_and_autocast_on_a_side_stream(shape, taught, monkeypatch):
    given, call = arguments_for(shape, "cuda"), checking.reference(shape.op).stock
    expected, before = call(*given), torch.cuda.get_rng_state()
    torch.cuda.synchronize()
    monkeypatch.setattr(torch.backends.cuda.matmul, "allow_tf32", True)
    with autotune.enable("portable"), torch.autocast("cuda"), torch.cuda.stream(torch.cuda.Stream()):
        answer = call(*given)
    torch.cuda.synchronize()
    assert_same(answer, expected)
    assert torch.equal(torch.cuda.get_rng_state(), before)
    assert [(each.lesson.problem, bool(each.lesson.routes_us)) for each in taught] == [(shape, True)]


@pytest.mark.filterwarnings("ignore:Synchronization debug mode")
def test_no_learning_during_capture_or_in_the_debug_modes(taught, outcomes):
    with autotune.enable("portable", learn=False):
        invert()
    with autotune.enable("portable"):
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            captured = invert()
        modes = (
            (torch.cuda.set_sync_debug_mode, "error", 0),
            (torch.use_deterministic_algorithms, True, False),
        )
        for batch, (set_mode, on, off) in zip((128, 256), modes, strict=True):
            set_mode(on)
            try:
                answer = invert(batch=batch)
            finally:
                set_mode(off)
            assert_same(*answer)
        graph.replay()
        assert_same(*captured)
        route = autotune.load_table("portable").choose("inv", "float32", 4, 64)
        assert (taught, outcomes(), route.startswith("fused")) == ([], {route: 4}, True)
        wait_for(lambda: invert() and taught)


def test_learning_leaves_another_threads_capture_whole(taught):
    matrices = arguments_for(problem("inv", 4, 64), "cuda")[0]
    begun, learnt, doubled = threading.Event(), threading.Event(), []

    def capture():
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            begun.set()
            learnt.wait(120)
            doubled.append(2 * matrices)
        doubled.append(graph)

    with autotune.enable("portable", learn=False):
        torch.linalg.inv_ex(matrices), torch.linalg.inv_ex(matrices, out=torch.linalg.inv_ex(matrices))
    (thread := threading.Thread(target=capture)).start()
    begun.wait(120)
    with autotune.enable("portable"), torch.cuda.stream(torch.cuda.Stream()):
        torch.linalg.inv_ex(matrices)
    learnt.set()
    thread.join()
    doubled[1].replay()
    assert (len(taught), torch.equal(doubled[0], 2 * matrices)) == (1, True)


def test_little_free_memory_teaches_nothing(taught):
    invert()
    torch.cuda.empty_cache()
    ballast = torch.empty(torch.cuda.mem_get_info()[0] - (200 << 20), dtype=torch.uint8, device="cuda")
    try:
        with autotune.enable("portable"):
            assert_same(*invert())
    finally:
        del ballast
        torch.cuda.empty_cache()
    assert not taught


def started(code, *words):
    command = [sys.executable, "-c", textwrap.dedent(code), *map(str, words)]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


def test_a_busy_gpu_teaches_nothing_until_it_is_free(taught, tmp_path):
    load = """
        import torch
        square = torch.rand(8192, 8192, device="cuda")
        (square @ square).sum().item()
        while True:
            products = [(square @ square).sum() for _ in range(20)]
            print(flush=True)
    """
    with autotune.enable("portable"):
        with started(load) as other:
            try:
                other.stdout.readline()
                assert_same(*invert())
            finally:
                other.kill()
        assert (taught, list(tmp_path.rglob("learnt/*/*"))) == ([], [])
        wait_for(lambda: invert() and taught)


def test_eight_processes_that_learn_at_once_lose_nothing(tmp_path):
    code = """
        import random, sys, time, torch, autotune
        from autotune.runtime import learning
        autotune.enable("portable")
        inputs = [2 * torch.eye(n, device="cuda").repeat(2 ** int(sys.argv[1]), 1, 1) for n in (2, 4, 8)]
        print(flush=True), input()
        give_up = time.monotonic() + 120
        while len(learning.memory.lessons) < 3 and time.monotonic() < give_up:
            assert all(torch.equal(torch.linalg.inv(matrices), matrices / 4) for matrices in inputs)
            time.sleep(random.uniform(0.05, 0.2))
        print(len(learning.memory.taught))
    """
    learners = [started(code, power) for power in range(8)]
    for learner in learners:
        learner.stdout.readline()
    for learner in learners:
        print(file=learner.stdin, flush=True)
    assert [learner.communicate()[0] for learner in learners] == ["3\n"] * 8
    stored = [json.loads(path.read_text())["problem"] for path in tmp_path.rglob("learnt/*/*")]
    assert sorted((each["n"], each["batch"]) for each in stored) == [
        (n, 2**power) for n in (2, 4, 8) for power in range(8)
    ]
    assert started(code, 3).communicate("\n")[0] == "\n0\n"
