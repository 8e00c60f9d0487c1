"""Counts of a program's calls, kept in mapped files so that they outlive a worker that is killed."""

from __future__ import annotations

import contextlib
import json
import mmap
import tempfile
import threading
from collections import Counter, defaultdict
from collections.abc import Iterator, MutableSequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import cast
from urllib.parse import quote, unquote

from autotune.core.problem import Problem
from autotune.interruptions import ignoring, raise_if_from_signal_handler
from autotune.storage.records import decode_problem

MAX_LINES = 100_000  # for each process. Further calls are counted without their shapes
TOO_MANY_KINDS = f"not told apart, after {MAX_LINES:,} kinds of call"  # as a reason
FOR_ITS_SIGNS = "it returns vectors, and signs is stock"  # as a reason
_LINES_A_FILE, _COUNT_BYTES = 4096, 24  # small files, which no limit on a file's size refuses
REPLAYS_AT = 16  # in a count's bytes. The compiled executor counts apart, since it does not hold the GIL
_LINES, _COUNTS, _INCOMPLETE = ".lines", ".counts", ".incomplete"

Count = MutableSequence[int]  # the calls, and the nanoseconds of those that were timed; to add to in place
Inputs = tuple[tuple[str, tuple[int, ...]], ...]  # the name and shape of each tensor


@dataclass(frozen=True)
class Line:
    """A kind of event. Most say what became of a call, by a `route` or by the `reason` for stock.

    The others have the `site` of a hidden wait or of a check for errors, the site and the `inputs` of a call
    that was timed, or the `setting` or `executor` that was on, or are a lesson.
    """

    op: str
    device: str
    problem: Problem | None = None
    route: str = ""
    reason: str = ""
    site: str = ""
    dtype: str = ""
    inputs: Inputs = ()
    setting: str = ""
    executor: str = ""
    is_lesson: bool = False
    is_check: bool = False
    shows_signs: bool = False  # such a timed call would be rerouted only with any signs

    @property
    def is_outcome(self) -> bool:
        return not (self.site or self.inputs or self.setting or self.executor or self.is_lesson)

    def without_shapes(self) -> Line:
        if self.inputs:
            return Line(self.op, self.device, reason=TOO_MANY_KINDS, inputs=(("", ()),))
        return replace(self, problem=None)


def add_call(count: Count, seconds: float) -> None:
    count[0] += 1
    count[1] += round(seconds * 1e9)


class Tally:
    """With no folder it keeps nothing."""

    def __init__(self, folder: str | None = None) -> None:
        self._folder, self.is_kept = folder, folder is not None
        self.restart()

    def restart(self) -> None:
        """After a fork, which would share the parent's file."""
        self._lock = threading.Lock()
        self._counts: dict[Line, Count] = {}
        self._file: tuple[Path, memoryview] | None = None  # of the latest lines, and their counts
        self._can_write = True

    def count_of(self, line: Line) -> Count:
        if self._folder is None:
            return [0, 0]
        with self._lock:
            if line not in self._counts and len(self._counts) >= MAX_LINES:
                line = line.without_shapes()
            if line not in self._counts:
                self._counts[line] = self._stored(line) if self._can_write else [0, 0]
            return self._counts[line]

    def give_up(self, why: str) -> None:
        """Tell the command that calls go uncounted. The file stays empty, so that a full disk takes it."""
        if self._folder is not None:
            with ignoring(OSError):  # a worker may outlive the command
                Path(self._folder, quote(why, safe=" ")[:200] + _INCOMPLETE).touch()

    def _stored(self, line: Line) -> Count:
        self._can_write = False  # until the line is whole, since each count is found by its line's number
        try:
            count = self._append(line, len(self._counts) % _LINES_A_FILE)
        except BaseException as error:
            self.give_up(getattr(error, "strerror", None) or "A process was interrupted")
            if not isinstance(error, OSError):
                raise
            raise_if_from_signal_handler(error)
            return [0, 0]
        self._can_write = True
        return count

    def _append(self, line: Line, index: int) -> Count:
        if self._file is None or index == 0:
            with tempfile.NamedTemporaryFile(dir=self._folder, suffix=_COUNTS, delete=False) as file:
                file.write(bytes(_LINES_A_FILE * _COUNT_BYTES))  # a hole would be fatal on a full disk
                file.flush()
                self._file = Path(file.name).with_suffix(_LINES), memoryview(mmap.mmap(file.fileno(), 0))
        path, counts = self._file
        with path.open("a") as lines:
            print(json.dumps(vars(line) | {"problem": line.problem and line.problem.record}), file=lines)
        return cast(Count, counts[index * _COUNT_BYTES :][:_COUNT_BYTES].cast("q"))


def _lines(folder: Path) -> Iterator[tuple[Line, Count]]:
    for path in folder.glob(f"*{_LINES}"):
        counts = memoryview(path.with_suffix(_COUNTS).read_bytes()).cast("q").tolist()
        for index, text in enumerate(path.read_text().splitlines()):
            with contextlib.suppress(ValueError):  # the last may be torn
                fields = json.loads(text)
                fields["problem"] = fields["problem"] and decode_problem(fields["problem"])
                fields["inputs"] = tuple((name, tuple(shape)) for name, shape in fields["inputs"])
                calls, nanoseconds, replays = counts[3 * index : 3 * index + 3]
                yield Line(**fields), [calls + replays, nanoseconds]


def why_incomplete(folder: Path) -> str | None:
    return next((unquote(path.stem).rstrip(".") for path in sorted(folder.glob(f"*{_INCOMPLETE}"))), None)


def read(folder: Path) -> Counter[Line]:
    """The calls, summed over all processes."""
    counts: Counter[Line] = Counter()
    for line, (calls, _) in _lines(folder):
        counts[line] += calls
    return +counts


def read_seconds(folder: Path) -> dict[Line, float]:
    seconds: dict[Line, float] = defaultdict(float)
    for line, (_, nanoseconds) in _lines(folder):
        seconds[line] += nanoseconds / 1e9
    return seconds
