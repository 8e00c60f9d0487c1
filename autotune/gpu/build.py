"""One compilation of a CUDA source."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Build:
    source: Path
    macros: tuple[str, ...]
    shared_headers: Path  # a folder. The source may also include the headers beside it
