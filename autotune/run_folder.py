"""The five files of a run folder, and where a run may be written."""

from __future__ import annotations

import itertools
import time
from collections.abc import Sequence
from pathlib import Path

import platformdirs

from autotune import files, measurements_file
from autotune.errors import FileError, UsageError
from autotune.measurements import Measurements

MEASUREMENTS = measurements_file.NAME
THRESHOLDS, DISPATCH = "thresholds.json", "dispatch.json"
MODEL, REPORT = "model.joblib", "report.html"
FILES = (MEASUREMENTS, THRESHOLDS, DISPATCH, MODEL, REPORT)


def _runs() -> Path:
    return platformdirs.user_data_path("linalg-autotune") / "runs"


def latest_tables() -> list[Path]:
    """Of the sweeps that were given no --out, from the latest back."""
    paths = filter(Path.is_file, _runs().glob(f"*/{DISPATCH}"))
    return sorted(paths, key=lambda path: (path.stat().st_mtime, path), reverse=True)


def _check_is_folder(folder: Path) -> None:
    with files.writing(folder):
        blocker = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    if not blocker.is_dir():
        raise UsageError(f"{blocker} is a file, not a folder.", "Choose another --out.")


def for_sweep(out: Path | None, label: str) -> Path:
    """`out` if it holds no run, or else a new name under the user's data directory."""
    if out is None:
        stem = _runs() / f"{time.strftime('%Y%m%d-%H%M%S')}-{label}"
        names = itertools.chain(
            [stem], (stem.with_name(f"{stem.name}-{copy}") for copy in itertools.count(2))
        )
        return next(name for name in names if not name.exists())
    _check_is_folder(out)
    if taken := next((name for name in FILES if (out / name).exists()), None):
        raise UsageError(
            f"{out} already holds {taken}, and a sweep overwrites nothing.", "Choose another --out."
        )
    return out


def needs_copy(out: Path, sources: Sequence[Path], run: Measurements) -> bool:
    """Whether `fit` must put the timings into `out`. Refuses where that would lose any."""
    _check_is_folder(out)
    present = out / MEASUREMENTS
    if not present.exists():
        return True
    is_source = [present.samefile(measurements_file.locate(source)) for source in sources]
    if is_source == [True]:
        return False
    try:
        held = measurements_file.read(present)
    except FileError:
        held = None
    # Only a sweep's own file has a plan. A copy made by `fit` can be made again from its sources.
    if held is None or (held.plan is not None and held.cells != run.cells):
        raise UsageError(
            f"{out} holds the timings of another run, which would be lost.", "Choose another --out."
        )
    return held.plan is None
