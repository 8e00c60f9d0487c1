"""A fingerprint names the card, the host and the software on which timings were taken."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterable, Mapping
from typing import Any

from autotune.core.names import CPU, CUDA


def machine_id(fingerprint: Mapping[str, str]) -> str:
    return hashlib.sha256(json.dumps(dict(fingerprint), sort_keys=True).encode()).hexdigest()[:8]


def changes(before: Mapping[str, Any], after: Mapping[str, Any]) -> list[str]:
    """Between two fingerprints."""
    return [
        f"{key} was {before.get(key, 'none')}, and is now {after.get(key, 'none')}"
        for key in {**before, **after}
        if before.get(key) != after.get(key)
    ]


def device_of(fingerprints: Iterable[Mapping[str, str]]) -> str:
    """A sweep with --cpu names a processor and no card. Timings that name neither are taken for a GPU's."""
    is_cpu = ["cpu" in each and "gpu" not in each for each in fingerprints]
    return CPU if is_cpu and all(is_cpu) else CUDA


def magma_text(version: str, own_file: str | None) -> str:
    return f"{version} from {own_file}" if own_file else f"{version} in torch"


def has_own_magma(fingerprint: Mapping[str, str]) -> bool:
    """Stored fingerprints say so only in the words of `magma_text`."""
    return " from " in fingerprint.get("magma", "")
