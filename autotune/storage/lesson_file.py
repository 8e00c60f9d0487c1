"""Lessons in the user's cache folder (docs/formats.md).

Each has a file of its own, which is replaced in one step. So processes share the folder without a lock.
"""

from __future__ import annotations

import contextlib
import json
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from autotune.core.classes import class_of
from autotune.core.fingerprint import machine_id
from autotune.core.lesson import Lesson
from autotune.core.problem import Problem
from autotune.errors import FileError
from autotune.storage import cache, files
from autotune.storage.records import decode_problem
from autotune.version import VERSION as RELEASE

FORMAT, VERSION = "autotune-lesson", 1
_MAX_BYTES = 1 << 20


def folder_for(fingerprint: Mapping[str, str]) -> Path:
    return cache.lessons_folder() / machine_id(fingerprint)


def name_for(problem: Problem, tables_id: str) -> str:
    """`tables_id` stands for the tables beside which the lesson holds."""
    values = (f"{name}_{value}" for name, value in class_of(problem).values_by_name.items())
    return f"{'-'.join((*problem.op_and_dtype, *values, tables_id)).lower()}.json"


def name_for_rejection(route: str, problem: Problem) -> str:
    """It holds for every size. A later release may have mended the route."""
    return f"{'-'.join((*problem.op_and_dtype, 'rejected', route, RELEASE))}.json"


def encode(lesson: Lesson, fingerprint: Mapping[str, str]) -> bytes:
    document = {
        "format": FORMAT,
        "version": VERSION,
        **vars(lesson),
        "problem": lesson.problem.record,
        "fingerprint": dict(fingerprint),
    }
    return f"{json.dumps(document, indent=2)}\n".encode()


def _time(value: Any) -> float:
    if type(value) not in (int, float) or not 0 < value < math.inf:
        raise ValueError(f"{value!r:.40} is no time")
    return float(value)


def read(path: Path, problem: Problem | None = None) -> Lesson | None:
    """None unless the file holds a sound lesson, for the class of `problem` if one is given."""
    with contextlib.suppress(FileError), files.decoding(str(path), ""):
        document = files.parse_json(files.read_bytes(path, _MAX_BYTES))
        files.check_format(document, FORMAT, VERSION, path, "")
        lesson = Lesson(
            decode_problem(document["problem"]),
            None if document["stock_us"] is None else _time(document["stock_us"]),
            {route: _time(time) for route, time in document["routes_us"].items()},
            {route: files.text(why, "a reason") for route, why in document["rejected"].items()},
        )
        return lesson if problem is None or class_of(lesson.problem) == class_of(problem) else None
    return None


def write(path: Path, lesson: Lesson, fingerprint: Mapping[str, str]) -> None:
    """Where the cache cannot be written, each process learns for itself."""
    with contextlib.suppress(FileError):
        files.replace(path, encode(lesson, fingerprint), is_durable=False)
