import json
import time
from dataclasses import replace

import pytest
import torch

from autotune import load_table
from autotune.cli.doctor import print_findings
from autotune.core.measurements import PINNED, Machine, Trace
from autotune.doctor import examination
from autotune.ops.lu import REPORTED_IN_2021
from autotune.storage import shipped
from autotune.workers.pool import WorkerPool
from autotune.workers.processes import WorkerLostError
from tests.commands import autotune

H100 = dict(load_table(shipped.tables()["h100"]).machines[0].fingerprint)


class Worker:
    """On a made-up machine where only threads bring the slow state, which doubles every time."""

    def __init__(self, machine, crashes_in):
        self.machine, self.crashes_in, self.state = machine, crashes_in, "fast"

    def ask(self, request, *arguments, timeout):
        if request == "apply_history" and arguments[0] == self.crashes_in:
            raise WorkerLostError("it crashed", None, timed_out=False)
        if request in ("apply_history", "cure"):
            self.state = "slow" if arguments == ("threads",) else "fast"
        if request == "measure":
            (job,) = arguments
            return [
                replace(
                    job.blank_cell(),
                    route=job.routes[0],
                    state=state,
                    samples=(100 + 100 * (state == "slow"),),
                )
                for state in (("fast", "slow") if job.history == PINNED else (self.state,))
            ]
        return self.machine if request == "survey" else None

    def end(self):
        pass


@pytest.fixture
def examined(monkeypatch, capsys):
    def examine(machine, crashes_in=None):
        monkeypatch.setattr(WorkerPool, "take", lambda self, timeout: Worker(machine, crashes_in))
        print_findings(examination.examine(0, None, time.monotonic(), lambda stage: None))
        return [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]

    return examine


def test_what_it_says_of_a_machine_with_the_effect(examined):
    trace = Trace(REPORTED_IN_2021, "cusolver", ("cublas",))
    lines = examined(Machine("made-up", H100, traces=(trace,)), crashes_in="created")
    assert {
        "inv – cublas –",
        "a cuSOLVER inverse (the 2021 test) 100 µs, fast 100 µs, fast 1.00× –",
        "three threads that call linalg.qr 100 µs, fast 200 µs, slow 2.00× 100 µs, fast",
        "inv float32, n 96, batch 32 stock 100 200 2.00×",
        f"The table {shipped.tables()['h100']} fits.",
        "Not finished: history created (it crashed).",
    } <= set(lines)


def test_without_magma_a_trace_or_a_table_of_its_own(examined):
    text = "\n".join(examined(Machine("made-up", {"gpu": "Made-up GPU"}, unavailable={"magma": "not built"})))
    assert all(
        said in text
        for said in ("No kernel trace", "did not run", "portable/dispatch.json fits", "magma: not built")
    )


@pytest.mark.slow
@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU")
def test_without_a_gpu():
    assert "finds no NVIDIA GPU" in autotune("doctor", "--gpu", 0, expect=1).stderr


@pytest.mark.gpu
def test_on_a_gpu():
    found = json.loads(autotune("doctor", "--gpu", 0, "--json").stdout)
    assert not found["notes"]
    assert "cusolver" in found["libraries"]["inv"]["stock"]
    assert len(found["abc"]) == (0 if "magma" in found["unavailable"] else len(examination.HISTORIES))
    for test in found["abc"]:
        assert test["before"]["us"] > 0
        assert (test["after"] if test["after"]["state"] == "fast" else test["cured"])["state"] == "fast"
    assert len(found["slow_state"]) >= 4
    assert all(cost["fast_us"] > 0 for cost in found["slow_state"])
    if (
        "magma" not in found["unavailable"]
    ):  # the histories must bring the slow state on, or no cure was tried
        assert any("cured" in test for test in found["abc"])
