"""What can be known of the GPUs without a CUDA context, or even importing torch."""

from __future__ import annotations

import importlib.util
import runpy
import sys
from pathlib import Path
from typing import Any


def _torch_version() -> dict[str, Any]:
    if "torch.version" in sys.modules:
        return vars(sys.modules["torch.version"])
    spec = importlib.util.find_spec("torch")
    return runpy.run_path(str(Path(spec.origin).with_name("version.py"))) if spec and spec.origin else {}


def cards() -> list[dict[str, str]]:
    """A part of the fingerprint for each kind of GPU. It lacks the card's name where NVML cannot tell."""
    version = _torch_version()
    if not version.get("cuda"):
        return []
    software = {"torch": str(version["__version__"]), "cuda": str(version["cuda"])}
    import pynvml

    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError:
        return [software] if any(Path("/dev").glob("nvidia*")) or Path("/dev/dxg").exists() else []
    try:
        handles = map(pynvml.nvmlDeviceGetHandleByIndex, range(pynvml.nvmlDeviceGetCount()))
        names = dict.fromkeys(str(pynvml.nvmlDeviceGetName(handle)) for handle in handles)
        driver = str(pynvml.nvmlSystemGetDriverVersion())
    except pynvml.NVMLError:
        return [software]
    finally:
        pynvml.nvmlShutdown()
    return [{"gpu": name, "driver": driver, **software} for name in names]


def visible_gpus() -> int:
    """As CUDA counts them, so by CUDA_VISIBLE_DEVICES, which NVML ignores. It makes no context."""
    try:
        from cuda.bindings import driver

        failed, count = (1, 0) if driver.cuInit(0)[0] else driver.cuDeviceGetCount()
    except Exception:  # the bindings raise one thing or another where there is no driver
        return 0
    return 0 if failed else int(count)
