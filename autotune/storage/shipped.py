"""The recorded sweeps and the tables that come with the package."""

from __future__ import annotations

import bz2
import functools
import json
import os
from collections.abc import Collection
from itertools import product
from pathlib import Path

from autotune.core.names import DEFAULT_OP, PORTABLE, REAL_DTYPES

_PACKAGE = Path(__file__).parents[1]
# A wheel holds data/ and models/ inside the package; a checkout has them beside it.
ROOT = _PACKAGE / "_shipped" if (_PACKAGE / "_shipped").is_dir() else _PACKAGE.parent
_SUFFIX = ".jsonl.bz2"  # a quarter smaller than with gzip


def sweeps() -> dict[str, Path]:
    return {path.name.removesuffix(_SUFFIX): path for path in sorted((ROOT / "data").glob(f"*{_SUFFIX}"))}


@functools.cache
def tables() -> dict[str, Path]:
    """Each card's own dispatch.json, and last the portable one. The longer names are not for programs."""
    paths = sorted((ROOT / "models").glob("*/dispatch.json"))
    named = {path.parent.name: path for path in paths if "-" not in path.parent.name}
    return dict(sorted(named.items(), key=lambda item: item[0] == PORTABLE))


def table_at(name: str | os.PathLike[str]) -> Path:
    """The path as it is, unless it holds no table and is the name of a shipped one."""
    path = Path(name).expanduser()
    return (
        path if path.is_file() or (path / "dispatch.json").exists() else tables().get(str(name).lower(), path)
    )


def _ops_and_dtypes(path: Path) -> set[tuple[str, str]]:
    with bz2.open(path) as file:
        plan = json.loads(file.readline())["plan"]
    return set(product(plan["ops"], plan["dtypes"]))


def recorded_on(card: str, ops: Collection[str]) -> list[Path]:
    """Every sweep on that card with one of these ops, including those for the portable default alone."""
    own = (path for name, path in sweeps().items() if card in name.split("-"))
    return [path for path in own if any(op in ops for op, _ in _ops_and_dtypes(path))]


def holding(name: str, ops: Collection[str], dtypes: Collection[str]) -> list[Path]:
    """The sweep of that name. A card's name stands for those of its sweeps that have these ops and dtypes."""
    wanted = set(product(ops or [DEFAULT_OP], dtypes or REAL_DTYPES))
    card = {
        path: _ops_and_dtypes(path) for own, path in sorted(sweeps().items()) if own.partition("-")[0] == name
    }
    # With the right op at hand, an error can name the dtype that is missing.
    in_other_dtypes = [path for path, recorded in card.items() if any(op in ops for op, _ in recorded)]
    return (
        [path for path, recorded in card.items() if wanted & recorded] or in_other_dtypes or [sweeps()[name]]
    )
