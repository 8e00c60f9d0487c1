"""Reading and writing whole files, with errors that a user can act on."""

from __future__ import annotations

import bz2
import errno
import glob
import gzip
import io
import json
import os
import shutil
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, NoReturn

from autotune.errors import FileError
from autotune.interruptions import ignoring, raise_if_from_signal_handler

MAX_BYTES = 256 << 20  # a default sweep writes about 8 MB
MAX_NESTING = 32  # our own files reach 8
_CHUNK = 1 << 20


def _read_up_to(file: io.BufferedIOBase, most: int) -> bytes | None:
    held = io.BytesIO()
    while chunk := file.read(_CHUNK):
        if held.tell() + len(chunk) > most:
            return None
        held.write(chunk)
    return held.getvalue()


# By the first bytes of a file.
_UNPACKERS: dict[bytes, Callable[[Any], Any]] = {b"\x1f\x8b\x08": gzip.open, b"BZh": bz2.open}


def read_bytes(path: Path, most: int = MAX_BYTES) -> bytes:
    """A file's content, unpacked if gzip or bzip2 has packed it."""
    try:
        with path.open("rb") as file:
            unpack = _UNPACKERS.get(file.peek(3)[:3], lambda file: file)
            too_large = os.fstat(file.fileno()).st_size > most
            content = None if too_large else _read_up_to(unpack(file), most)
    except (OSError, EOFError, zlib.error) as error:
        raise_if_from_signal_handler(error)
        cause = getattr(error, "strerror", None) or error
        raise FileError(f"Cannot read {path}: {cause}.", "Check the path and the file.") from None
    if content is None:
        raise FileError(f"{path} holds more than {most >> 20} MB, which is the limit.", "Split it.")
    return content


def _no_number(word: str) -> NoReturn:
    raise ValueError(f"{word} is no number in JSON")


def parse_json(content: bytes) -> Any:
    """For use under `decoding`."""
    too_deep = ValueError(f"it is nested more than {MAX_NESTING} deep, which is the limit")
    try:
        document = json.loads(content, parse_constant=_no_number)
    except RecursionError:
        raise too_deep from None
    level = [document]
    for _ in range(MAX_NESTING):
        members = (
            item.values() if type(item) is dict else item for item in level if type(item) in (dict, list)
        )
        level = [item for own in members for item in own if item and type(item) in (dict, list)]
    if level:
        raise too_deep
    return document


def next_step_after(error: OSError) -> str:
    if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        return "Free some space"
    if error.errno in (errno.EACCES, errno.EPERM):
        return "Check the permissions of the file and its folder"
    return "Make that disk writable" if error.errno == errno.EROFS else "Check the path"


@contextmanager
def writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise_if_from_signal_handler(error)
        raise FileError(
            f"Cannot write {path}: {error.strerror or error}.",
            f"{next_step_after(error)}, or choose another --out.",
        ) from None


def target_of(path: Path) -> Path:
    """Where writing to this path ends up, past any links. It need not exist yet."""
    return Path(os.path.realpath(path))  # `resolve` raises an error of another class on a loop


def is_stream(path: Path) -> bool:
    """A pipe, a terminal or the like, which takes bytes but must stay what it is."""
    return path.is_fifo() or path.is_char_device()


@contextmanager
def _draft_for(path: Path) -> Iterator[tuple[Path, Path]]:
    """The regular file to be replaced, and a name beside it that is removed again."""
    target = target_of(path)
    if os.path.lexists(target) and not target.is_file():
        what = "a folder" if target.is_dir() else "neither a file nor a pipe"
        raise FileError(f"Cannot write {path}: it is {what}.", "Give --out the name of a file.")
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = target.with_name(f".{target.name}.{os.getpid()}")
    draft.unlink(missing_ok=True)  # it may be a link that came with someone's folder
    try:
        yield target, draft
    finally:
        with ignoring(OSError):
            draft.unlink()


def check_writable(path: Path) -> None:
    """Raise now what `replace` would raise later."""
    with writing(path):
        if not is_stream(path):
            with _draft_for(path) as (_, draft):
                draft.touch()


def replace_together(contents: Mapping[Path, bytes], *, is_durable: bool = True) -> None:
    """Write files so that a reader sees the old one or the new one, never a part. A link stays a link.

    None is replaced until all are written. Unless that `is_durable`, a power cut could leave an empty file.
    """
    with ExitStack() as drafts:
        written = {}
        for path, content in contents.items():
            with writing(path):
                target, draft = written[path] = drafts.enter_context(_draft_for(path))
                with draft.open("xb") as file:
                    file.write(content)
                    file.flush()
                    if is_durable:
                        os.fsync(file.fileno())
                with ignoring(OSError):  # it may be new, or on a disk that has no modes
                    shutil.copymode(target, draft)
        for path, (target, draft) in written.items():
            with writing(path):
                draft.replace(target)


def replace(path: Path, content: bytes, *, is_durable: bool = True) -> None:
    with writing(path):
        if is_stream(path):
            path.write_bytes(content)
            return
    replace_together({path: content}, is_durable=is_durable)


def remove_drafts(path: Path) -> None:
    """What a `replace` left behind when it was killed."""
    for draft in path.parent.glob(f".{glob.escape(path.name)}.*"):
        if draft.suffix[1:].isdigit():
            draft.unlink(missing_ok=True)


def check_format(document: Any, name: str, newest: int, path: Path, hint: str) -> None:
    if not isinstance(document, dict) or document.get("format") != name:
        raise FileError(f"{path} is not in the {name} format.", hint)
    version = document.get("version")
    if type(version) is not int or version < 1:
        raise FileError(f"{path} has no valid format version.", hint)
    check_not_newer(version, newest, path)


def check_not_newer(version: int, newest: int, path: Path) -> None:
    if version > newest:
        raise FileError(
            f"{path} has format version {version}, and this release reads up to {newest}.",
            "Upgrade linalg-autotune.",
        )


@contextmanager
def decoding(place: str, hint: str) -> Iterator[None]:
    """Turn what goes wrong while JSON becomes typed values into an error that names the place."""
    try:
        yield
    except KeyError as error:
        raise_if_from_signal_handler(error)
        raise FileError(f"{place}: the key {error} is missing.", hint) from None
    except (ValueError, TypeError, AttributeError, RecursionError, OverflowError) as error:
        raise_if_from_signal_handler(error)
        raise FileError(f"{place}: {error}.", hint) from None


def with_tuples(record: Mapping[str, Any]) -> dict[str, Any]:
    """A JSON object as the fields of a frozen dataclass."""
    return {key: tuple(value) if isinstance(value, list) else value for key, value in record.items()}


def whole_number(value: Any, name: str, least: int = 1) -> int:
    if type(value) is not int or not least <= value < 2**200:
        raise ValueError(f"{name} must be a whole number from {least} up, not {value!r:.40}")
    return value


def text(value: Any, name: str) -> str:
    if not isinstance(value, str) or not value:
        raise ValueError(f"{name} must be a name, not {value!r:.40}")
    return value


def flag(value: Any, name: str) -> bool:
    if not isinstance(value, bool):
        raise ValueError(f"{name} must be true or false, not {value!r:.40}")
    return value
