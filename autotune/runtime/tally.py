"""Counts of a program's calls, kept in mapped files so that they outlive a worker that is killed."""

from __future__ import annotations

import contextlib
import json
import mmap
import os
import tempfile
import threading
from collections import Counter, defaultdict
from collections.abc import Iterator, MutableSequence
from dataclasses import dataclass
from pathlib import Path
from typing import cast

from autotune.core.problem import Problem
from autotune.interruptions import ignoring
from autotune.storage.records import decode_problem

MAX_LINES = 100_000  # for each process; the calls of any further ones share the last
FOR_ITS_SIGNS = "it returns vectors, and signs is stock"  # as a reason
_LINE_BYTES, _COUNT_BYTES = 1024, 16

Count = MutableSequence[int]  # the calls, and the nanoseconds of those that were timed; to add to in place
Inputs = tuple[tuple[str, tuple[int, ...]], ...]  # the name and shape of each tensor


@dataclass(frozen=True)
class Line:
    """A kind of event. Most say what became of a call, by a `route` or by the `reason` for stock.

    The others have the `site` of a hidden wait, the `inputs` of a call that was timed, or are a lesson.
    """

    op: str
    device: str
    problem: Problem | None = None
    route: str = ""
    reason: str = ""
    site: str = ""
    dtype: str = ""
    inputs: Inputs = ()
    is_lesson: bool = False
    shows_signs: bool = False  # such a timed call would be rerouted only with any signs

    @property
    def is_outcome(self) -> bool:
        return not (self.site or self.inputs or self.is_lesson)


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
        self._file: tuple[int, memoryview] | None = None

    def count_of(self, line: Line) -> Count:
        if self._folder is None:
            return [0, 0]
        with self._lock:
            if line not in self._counts and len(self._counts) >= MAX_LINES:
                line = Line("any op", line.device, reason=f"not told apart, after {MAX_LINES} kinds of call")
            if line not in self._counts:
                self._counts[line] = [0, 0]
                with ignoring(OSError):  # a full disk, or a worker that has outlived the command
                    self._counts[line] = self._append(line, len(self._counts) - 1)
            return self._counts[line]

    def _append(self, line: Line, index: int) -> Count:
        if self._file is None:
            descriptor, size = tempfile.mkstemp(dir=self._folder)[0], (MAX_LINES + 9) * _LINE_BYTES
            os.ftruncate(descriptor, size)  # sparse
            self._file = descriptor, memoryview(mmap.mmap(descriptor, size))
        descriptor, memory = self._file
        start = index * _LINE_BYTES
        text = json.dumps(
            vars(line)
            | {
                "problem": line.problem and line.problem.record,
                "site": line.site[-180:],
                "reason": line.reason[:180],
            },
            ensure_ascii=False,
        )
        stored = bytes(_COUNT_BYTES) + text.encode(errors="replace")
        os.pwrite(descriptor, stored[:_LINE_BYTES], start)
        return cast(Count, memory[start : start + _COUNT_BYTES].cast("q"))


def _lines(folder: Path) -> Iterator[tuple[Line, Count]]:
    for path in folder.iterdir():
        with path.open("rb") as file:
            while text := (stored := file.read(_LINE_BYTES))[_COUNT_BYTES:].rstrip(b"\0"):
                with contextlib.suppress(ValueError):
                    fields = json.loads(text)
                    fields["problem"] = fields["problem"] and decode_problem(fields["problem"])
                    fields["inputs"] = tuple((name, tuple(shape)) for name, shape in fields["inputs"])
                    yield Line(**fields), memoryview(stored[:_COUNT_BYTES]).cast("q").tolist()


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
