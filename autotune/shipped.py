"""The recorded sweeps that come with the package."""

import gzip
import json
from collections.abc import Collection
from itertools import product
from pathlib import Path

from autotune.catalog import REAL_DTYPES

_PACKAGE = Path(__file__).parent
# A wheel holds data/ and models/ inside the package; a checkout has them beside it.
ROOT = _PACKAGE / "_shipped" if (_PACKAGE / "_shipped").is_dir() else _PACKAGE.parent
_SUFFIX = ".jsonl.gz"


def sweeps() -> dict[str, Path]:
    return {path.name.removesuffix(_SUFFIX): path for path in sorted((ROOT / "data").glob(f"*{_SUFFIX}"))}


def _kinds(path: Path) -> set[tuple[str, str]]:
    with gzip.open(path) as file:
        plan = json.loads(file.readline())["plan"]
    return set(product(plan["ops"], plan["dtypes"]))


def holding(name: str, ops: Collection[str], dtypes: Collection[str], *, whole: bool = False) -> list[Path]:
    """The sweeps that a name stands for. A card's name begins the names of all its sweeps.

    Of a card's sweeps, those with any of these ops and dtypes. With `whole`, one that has them all will do.
    """
    wanted = set(product(ops or ["inv"], dtypes or REAL_DTYPES))
    card = {path: _kinds(path) for own, path in sorted(sweeps().items()) if own.partition("-")[0] == name}
    enough = [path for path, kinds in card.items() if whole and wanted <= kinds][:1]
    return enough or [path for path, kinds in card.items() if wanted & kinds] or [sweeps()[name]]
