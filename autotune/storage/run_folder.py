"""The files of a run folder, and where a run may be written."""

from __future__ import annotations

import itertools
import re
import time
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import platformdirs

from autotune.core.measurements import Machine, Measurements
from autotune.errors import FileError, UsageError
from autotune.storage import files, measurements_file

MEASUREMENTS = measurements_file.NAME
THRESHOLDS, DISPATCH = "thresholds.json", "dispatch.json"
MODEL, REPORT = "model.joblib", "report.html"
FILES = (MEASUREMENTS, THRESHOLDS, DISPATCH, MODEL, REPORT)  # that every run has
PATCH = "patch.json"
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


def is_named_as(path: Path, names: Collection[str]) -> bool:
    """Itself, or the file that it links to."""
    return path.name in names or files.target_of(path).name in names


def _check_is_folder(folder: Path) -> None:
    with files.writing(folder):
        blocker = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    if not blocker.is_dir():
        raise UsageError(f"{blocker} is a file, not a folder.", "Choose another --out.")


def for_sweep(out: Path | None, label: str) -> Path:
    """`out`, or else a new name under the user's data directory."""
    if out is None:
        stem = _runs() / f"{time.strftime('%Y%m%d-%H%M%S')}-{label}"
        names = itertools.chain(
            [stem], (stem.with_name(f"{stem.name}-{copy}") for copy in itertools.count(2))
        )
        return next(name for name in names if not name.exists())
    _check_is_folder(out)
    if not holds_timings(out) and (
        taken := next((name for name in OWN_NAMES if (out / name).exists()), None)
    ):
        raise UsageError(
            f"{out} already holds {taken}, and a sweep overwrites nothing.", "Choose another --out."
        )
    return out


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """The lock ends with its process, however that ends. A folder that was made in vain is removed."""
    import filelock

    _check_is_folder(folder)
    target = files.target_of(folder)
    made = [path for path in (target, *target.parents) if not path.exists()]
    lock = filelock.FileLock(folder / LOCK, timeout=0)
    with files.writing(folder):
        target.mkdir(parents=True, exist_ok=True)
        try:
            lock.acquire()
        except filelock.Timeout:
            raise FileError(
                f"Another sweep or fit is writing to {folder}.", "Wait for it, or choose another --out."
            ) from None
    try:
        yield
    finally:
        with suppress(OSError):
            (folder / LOCK).unlink()
            for path in made:
                path.rmdir()
        lock.release()


def is_finished(folder: Path) -> bool:
    """Tables alone do not show it, since `fit` makes them from a part of a sweep too."""
    if (folder / UNFINISHED).exists() or not all((folder / name).exists() for name in FILES):
        return False
    changed = max((each / MEASUREMENTS).stat().st_mtime for each in (folder, *machine_folders(folder)))
    return changed <= (folder / REPORT).stat().st_mtime


@contextmanager
def unfinished(folder: Path) -> Iterator[None]:
    """Under the lock. The mark stays unless the block ends well, or has recorded nothing."""
    with files.writing(folder):
        (folder / UNFINISHED).touch()
        for each, name in itertools.product((folder, *machine_folders(folder)), OWN_NAMES):
            files.remove_drafts(each / name)
    try:
        yield
    except BaseException:
        if not holds_timings(folder):
            (folder / UNFINISHED).unlink(missing_ok=True)
        raise
    (folder / UNFINISHED).unlink(missing_ok=True)


def holds_timings(folder: Path) -> bool:
    return (folder / MEASUREMENTS).exists() or bool(machine_folders(folder))


def needs_copy(out: Path, sources: Sequence[Path], run: Measurements) -> bool:
    """Whether `fit` must put the timings into `out`. Refuses where that would lose any."""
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
