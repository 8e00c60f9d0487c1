"""The recorded sweeps that come with the package."""

from pathlib import Path

_PACKAGE = Path(__file__).parent
# A wheel holds data/ and models/ inside the package; a checkout has them beside it.
ROOT = _PACKAGE / "_shipped" if (_PACKAGE / "_shipped").is_dir() else _PACKAGE.parent
_SUFFIX = ".jsonl.gz"


def sweeps() -> dict[str, Path]:
    return {path.name.removesuffix(_SUFFIX): path for path in sorted((ROOT / "data").glob(f"*{_SUFFIX}"))}
