"""Why PyTorch has no GPU, on made-up machines."""

import pynvml
import pytest

from autotune.cli import sweep
from autotune.gpu import monitor, outside
from autotune.runtime import selection
from autotune.workers.pool import WorkerPool


@pytest.fixture
def machine(monkeypatch):
    def make(cuda, drivers_cuda=12040):
        monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
        monkeypatch.setattr(outside, "_torch_version", lambda: {"__version__": "2.11.0", "cuda": cuda})
        for name, answer in {
            "nvmlInit": None,
            "nvmlShutdown": None,
            "nvmlDeviceGetCount": 1,
            "nvmlSystemGetDriverVersion": "550.54",
            "nvmlSystemGetCudaDriverVersion": drivers_cuda,
        }.items():
            monkeypatch.setattr(pynvml, name, lambda answer=answer: answer)

    return make


@pytest.mark.parametrize(
    ("cuda", "message"),
    [
        (
            "13.0",
            "driver 550.54 is too old for PyTorch 2.11.0, which needs CUDA 13.0. The driver runs CUDA 12.4",
        ),
        (None, "built without CUDA"),
        ("12.8", "cannot start CUDA"),  # a newer minor release of CUDA runs on this driver
    ],
)
def test_a_card_that_torch_cannot_use_is_not_called_missing(cuda, message, machine, capsys):
    machine(cuda)
    assert message in outside.why_torch_has_no_gpu()[0]
    assert message in selection.select(None, cards=[]).warnings[0]
    assert sweep._replay_by_default(needs_live=False) is None
    assert "Timing GPU 0" in capsys.readouterr().err


def test_a_hidden_card_counts_as_none(machine, monkeypatch):
    machine("13.0")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    cause, hint = outside.why_torch_has_no_gpu()
    assert ("no NVIDIA GPU" in cause, "CUDA_VISIBLE_DEVICES" in hint, outside.has_gpu()) == (
        True,
        True,
        False,
    )


def test_throttling_is_read_without_the_function_that_nvml_is_to_lose(machine, monkeypatch):
    machine("13.0")
    monkeypatch.delattr(pynvml, "nvmlDeviceGetCurrentClocksThrottleReasons", raising=False)
    monkeypatch.setattr(pynvml, "nvmlDeviceGetHandleByUUID", lambda uuid: "card")
    monkeypatch.setattr(pynvml, "nvmlDeviceGetCurrentClocksEventReasons", lambda card: 0x40)
    assert monitor.Monitor("any").is_throttled()


def test_workers_start_on_the_cores_that_this_process_may_use(monkeypatch):
    monkeypatch.setattr("os.cpu_count", lambda: 128)
    monkeypatch.setattr("os.sched_getaffinity", lambda pid: {0})
    assert WorkerPool(12)._most == 1
