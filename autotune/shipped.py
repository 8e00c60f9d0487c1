"""The recorded sweeps that come with the package."""

import gzip
import json
from collections.abc import Collection
from pathlib import Path
from typing import Any

from autotune.catalog import REAL_DTYPES

_PACKAGE = Path(__file__).parent
# A wheel holds data/ and models/ inside the package; a checkout has them beside it.
ROOT = _PACKAGE / "_shipped" if (_PACKAGE / "_shipped").is_dir() else _PACKAGE.parent
_SUFFIX = ".jsonl.gz"


def sweeps() -> dict[str, Path]:
    return {path.name.removesuffix(_SUFFIX): path for path in sorted((ROOT / "data").glob(f"*{_SUFFIX}"))}


def _plan(path: Path) -> Any:
    with gzip.open(path) as file:
        return json.loads(file.readline())["plan"]


def of_card(name: str) -> list[Path]:
    """A card's sweeps. That of the real inverse has the card's name, and the others add a word to it."""
    return [path for own, path in sorted(sweeps().items()) if name in (own, own.partition("-")[0])]


def holding(name: str, ops: Collection[str], dtypes: Collection[str]) -> list[Path]:
    """The sweeps that a name stands for: of a card's, those that have any of these ops and dtypes."""
    found = [
        path
        for path in of_card(name)
        if {*(ops or ["inv"])} & {*_plan(path)["ops"]}
        and {*(dtypes or REAL_DTYPES)} & {*_plan(path)["dtypes"]}
    ]
    return found or [sweeps()[name]]
