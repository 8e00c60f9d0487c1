"""The files of a run folder, and where runs are kept."""

from __future__ import annotations

import itertools
import re
import time
from pathlib import Path

import platformdirs

from autotune.core.measurements import Machine
from autotune.storage import measurements_file

MEASUREMENTS = measurements_file.NAME
THRESHOLDS, DISPATCH = "thresholds.json", "dispatch.json"
MODEL, REPORT = "model.joblib", "report.html"
FILES = (MEASUREMENTS, THRESHOLDS, DISPATCH, MODEL, REPORT)  # that every run has
PATCH = "patch.json"
TABLES = (THRESHOLDS, DISPATCH, PATCH)
OWN_NAMES = (MEASUREMENTS, THRESHOLDS, DISPATCH, PATCH, MODEL, REPORT)
LOCK, UNFINISHED = ".lock", ".unfinished"
_MACHINE_FOLDER = "*-" + "[0-9a-f]" * 8  # a folder for one of several kinds of machine


def _runs() -> Path:
    return platformdirs.user_data_path("linalg-autotune") / "runs"


def latest_tables() -> list[Path]:
    """Of the sweeps that were given no --out, from the latest back. A kind's own comes before a joint one."""
    paths = filter(Path.is_file, _runs().glob(f"*/{DISPATCH}"))
    return [
        path
        for table in sorted(paths, key=lambda path: (path.stat().st_mtime, path), reverse=True)
        for path in (*sorted(table.parent.glob(f"{_MACHINE_FOLDER}/{DISPATCH}")), table)
    ]


def for_machine(folder: Path, machine: Machine) -> Path:
    return folder / f"{'-'.join(re.findall('[a-z0-9]+', machine.name.lower()))[:48]}-{machine.id}"


def machine_folders(folder: Path) -> list[Path]:
    return sorted(path.parent for path in folder.glob(f"{_MACHINE_FOLDER}/{MEASUREMENTS}"))


def for_sweep(out: Path | None, label: str) -> Path:
    """`out`, or else a new name under the user's data directory."""
    stem = _runs() / f"{time.strftime('%Y%m%d-%H%M%S')}-{label}"
    names = itertools.chain([stem], (stem.with_name(f"{stem.name}-{copy}") for copy in itertools.count(2)))
    return out or next(name for name in names if not name.exists())


def holds_timings(folder: Path) -> bool:
    return (folder / MEASUREMENTS).exists() or bool(machine_folders(folder))


def is_finished(folder: Path) -> bool:
    """A stopped sweep may have tables too, which `fit` has made from its first part."""
    has_tables = any((folder / name).exists() for name in TABLES)
    return has_tables and holds_timings(folder) and not (folder / UNFINISHED).exists()
