"""The one rule for writing: a command replaces only what it wrote itself, or the one file that --out names.

Our files are known by their content, so the rule also holds in folders that earlier releases wrote.
"""

from __future__ import annotations

import itertools
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from autotune.core.measurements import Measurements
from autotune.errors import FileError, UsageError
from autotune.storage import files, measurements_file, run_folder, workload_file
from autotune.storage.run_folder import LOCK, MEASUREMENTS, MODEL, OWN_NAMES, REPORT, TABLES, UNFINISHED

_LOOKED_AT = 16 << 20  # bytes. A table that has been edited may give its format last
_SIGNS = {
    MEASUREMENTS: rb'\A[^\n]*"autotune-measurements"',
    **dict.fromkeys(TABLES, rb'"autotune-table"'),
    MODEL: rb"(?s)\A\x80.{0,999}autotune\.",  # a pickle, which names its classes
    REPORT: rb"""Content-Security-Policy" content="default-src 'none'; img-src data:; style-src""",
    LOCK: rb"\A\d+\n",
    UNFINISHED: rb"\A\Z",
}


def _why_not_ours(path: Path) -> str | None:
    """None also where there is nothing to lose."""
    if path.is_symlink():
        return "is a link"
    if not path.exists() or (path.is_file() and not path.stat().st_size):
        return None
    if path.is_file():
        with path.open("rb") as file:
            if re.search(_SIGNS[path.name], file.read(_LOOKED_AT)):
                is_of_a_run = path.name == LOCK or run_folder.holds_timings(path.parent)
                return None if is_of_a_run else "is from another run"
    return "was not written by autotune"


def check_replaceable(folder: Path, names: Iterable[str]) -> None:
    for name in names:
        with files.writing(folder / name):
            why = _why_not_ours(folder / name)
        if why:
            raise UsageError(
                f"{folder / name} {why}, and a command overwrites nothing but its own files.",
                "Move it away, or choose another --out.",
            )


def write_into(folder: Path, contents: Mapping[str, bytes], outdated: Iterable[str] = ()) -> None:
    """All of these files of a run or none. The `outdated` ones are removed, if they are ours."""
    check_replaceable(folder, contents)
    files.replace_together({folder / name: content for name, content in contents.items()})
    for path in (folder / name for name in outdated if name not in contents):
        with files.writing(path):
            if not _why_not_ours(path):
                path.unlink(missing_ok=True)


def check_named_file(out: Path, what: str, source: Path | None, may_be: str = "") -> None:
    """--out may name any file but the command's own source and the files of a run, apart from `may_be`."""
    is_of_a_run = {out.name, files.target_of(out).name} & (set(OWN_NAMES) - {may_be})
    if is_of_a_run or (source and out.exists() and source.exists() and out.samefile(source)):
        raise UsageError(f"The {what} would replace {out}.", "Give --out a file of its own.")


class TraceFile:
    """A workload takes work to write, so of those only an earlier trace may be replaced."""

    def __init__(self, out: Path) -> None:
        """Before the program runs, so that no long run is wasted."""
        if out.is_dir():
            raise UsageError(f"{out} is a folder.", "Give --out the name of a file.")
        self._out = out
        self._before = self._content()
        if self._before and not workload_file.is_a_trace(self._before):
            raise UsageError(
                f"{out} is no earlier trace, or has been edited, and would be lost.", "Choose another --out."
            )
        files.check_writable(out)

    def _content(self) -> bytes | None:
        if not self._out.is_file():
            return None
        with files.writing(self._out), self._out.open("rb") as file:
            return file.read(_LOOKED_AT * 4)

    def write(self, content: bytes) -> Path:
        """Under a free name beside --out, if the program has written there meanwhile."""
        path = self._out
        if path.is_dir() or self._content() not in (self._before, None):
            names = (path.with_name(f"{path.stem}-{copy}{path.suffix}") for copy in itertools.count(2))
            path = next(name for name in names if not os.path.lexists(name))
        files.replace(path, content)
        return path


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """The lock ends with its process, however that ends. A folder that was made in vain is removed."""
    import filelock

    with files.writing(folder):
        blocker = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    if not blocker.is_dir():
        raise UsageError(f"{blocker} is a file, not a folder.", "Choose another --out.")
    check_replaceable(folder, [LOCK])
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


def remove_drafts(folder: Path) -> None:
    """Under the lock, what a command left when it was killed."""
    with files.writing(folder):
        for name in OWN_NAMES:
            files.remove_drafts(folder / name)


def check_for_a_sweep(folder: Path) -> None:
    """Before any time is spent on it."""
    for own in run_folder.machine_folders(folder):
        if own.is_symlink():
            raise UsageError(
                f"{own} is a link, and a sweep writes only inside {folder}.", "Put a copy there."
            )
        check_replaceable(own, OWN_NAMES)
    check_replaceable(folder, (*OWN_NAMES, UNFINISHED))


@contextmanager
def unfinished(folder: Path) -> Iterator[None]:
    """Around a sweep, under the lock. The mark stays unless the block ends well, or has recorded nothing."""
    with files.writing(folder):
        (folder / UNFINISHED).touch()
    for each in (folder, *run_folder.machine_folders(folder)):
        remove_drafts(each)
    try:
        yield
    except BaseException:
        if not run_folder.holds_timings(folder):
            (folder / UNFINISHED).unlink(missing_ok=True)
        raise
    (folder / UNFINISHED).unlink(missing_ok=True)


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
