"""A fingerprint names the card, the host and the software on which timings were taken."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Mapping
from typing import Any


def machine_id(fingerprint: Mapping[str, str]) -> str:
    return hashlib.sha256(json.dumps(dict(fingerprint), sort_keys=True).encode()).hexdigest()[:8]


def changes(before: Mapping[str, Any], after: Mapping[str, Any]) -> list[str]:
    """Between two fingerprints."""
    return [
        f"{key} was {before.get(key, 'none')}, and is now {after.get(key, 'none')}"
        for key in {**before, **after}
        if before.get(key) != after.get(key)
    ]
