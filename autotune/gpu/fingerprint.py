"""What a timing depends on: the card, its software, and the host."""

from __future__ import annotations

import platform
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch

from autotune.core.fingerprint import magma_text
from autotune.interruptions import ignoring


def _cpu_name() -> str:
    with ignoring(OSError, KeyError):
        pairs = (line.partition(":") for line in Path("/proc/cpuinfo").read_text().splitlines())
        fields = {key.strip(): value.strip() for key, _, value in pairs}
        # Virtual machines often hide the model's name, and leave only its numbers.
        return f"{fields['model name']} (family {fields['cpu family']}, model {fields['model']})"
    return platform.processor() or platform.machine()


def of_host() -> dict[str, str]:
    return {"cpu": _cpu_name(), "torch": str(torch.__version__), "python": platform.python_version()}


def _or_unknown(version: Callable[[], str]) -> str:
    with ignoring(Exception):  # a missing library must not stop the routes that do not need it
        return version()
    return "unknown"


def of_libraries() -> dict[str, str]:
    def version(name: str) -> str:
        import nvmath.bindings

        return ".".join(str(getattr(nvmath.bindings, name).get_property(part)) for part in range(3))

    return {name: _or_unknown(partial(version, name)) for name in ("cublas", "cusolver")}


def of_driver() -> dict[str, str]:
    """The newest CUDA that the driver runs. Its own version would take NVML, which is slow to start."""

    def version() -> str:
        from autotune.gpu import driver

        return str(driver.version())

    return {"driver_cuda": _or_unknown(version)}


def of_gpu(magma_path: str | None) -> dict[str, str]:
    def driver() -> str:
        import pynvml

        pynvml.nvmlInit()
        return str(pynvml.nvmlSystemGetDriverVersion())

    def magma_version() -> str:
        from autotune.gpu import magma

        return magma_text(magma.load(magma_path).version, magma_path and Path(magma_path).name)

    card = torch.cuda.get_device_properties(torch.cuda.current_device())
    return {
        "gpu": card.name,
        "capability": f"{card.major}.{card.minor}",
        "driver": _or_unknown(driver),
        "cuda": str(torch.version.cuda),
        **of_libraries(),
        "magma": _or_unknown(magma_version),
        **of_host(),
    }
