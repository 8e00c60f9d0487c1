"""Which op, dtype and device a timing is of, from what its file says around it and the user's flags."""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import TypeVar

from autotune.core.names import CPU, CUDA, DEFAULT_OP
from autotune.ops.registry import OWN_NAMES
from autotune.readers import mentions
from autotune.readers.table import Block, RowError

_Said = TypeVar("_Said")

_DEFAULTS = {"op": DEFAULT_OP, "dtype": "float32"}


@dataclass(frozen=True)
class Title:
    """What the text around one table says of it."""

    ops: set[str]
    dtypes: set[str]
    device: str | None
    library: str | None
    batches: set[int]
    is_batched: bool


def _for_each(blocks: Sequence[Block], read: Callable[[str], _Said]) -> list[_Said]:
    """A title holds until another replaces it, as when a header is repeated on every page."""
    said = [read(block.before) for block in blocks]
    if not said[0] and read("\n".join(blocks[-1].after)):  # the captions stand below their tables
        said = [read("\n".join(block.after)) for block in blocks]
    for index in range(1, len(said)):
        said[index] = said[index] or said[index - 1]
    return said


def _nearest_device(text: str) -> str | None:
    return next(filter(None, map(mentions.device_in, reversed(text.splitlines()))), None)


def _titles(blocks: Sequence[Block]) -> list[Title]:
    readers: list[Callable[[str], object]] = [
        mentions.ops_in,
        mentions.dtypes_in,
        _nearest_device,
        mentions.library_in,
        mentions.batches_in,
        lambda text: "batch" in text.lower(),
    ]
    columns = [_for_each(blocks, read) for read in readers]
    return [Title(*said) for said in zip(*columns, strict=True)]


def ops_of_routes(names: Collection[str]) -> tuple[dict[str, str], list[str]]:
    """The op of each name that says it, as `lu_solve MAGMA` does. Then the ops that may be mere methods."""
    found = {name: mentions.ops_in(name) for name in names if name not in OWN_NAMES}
    ops = {name: next(iter(own)) for name, own in found.items() if len(own) == 1}
    if len(ops) == len(names) and len(set(ops.values())) == 1:
        return ops, []
    rests = {name: mentions.without_op(name) for name in ops}
    counts = Counter(rests.values())
    # Beside a library, or beside a word that another name has too, an op is no name for a method.
    sure = {
        name: ops[name]
        for name, rest in rests.items()
        if mentions.library_in(rest) or (rest and counts[rest] > 1)
    }
    return sure, [op for name, op in ops.items() if name not in sure]


class Subjects:
    def __init__(
        self,
        blocks: Sequence[Block],
        file_name: str,
        ops: Sequence[str],
        dtypes: Sequence[str],
        notes: list[str],
    ) -> None:
        """`ops` and `dtypes` are the user's flags. They fill in and settle, but overrule nothing."""
        self._given, self._notes = {"op": set(ops), "dtype": set(dtypes)}, notes
        self._file_name, self._ops_in_name = file_name, mentions.ops_in(file_name, loosely=False)
        self.titles = _titles(blocks)
        self._titled_ops = {frozenset(title.ops) for title in self.titles}
        self._names_a_gpu = any(
            mentions.device_in(" ".join([block.before, *block.after, *block.header.titles])) == CUDA
            for block in blocks
        )
        self.device_of_route = functools.cache(self._device_of_route)

    def _settle(self, role: str, named: set[str], line: int) -> str:
        given = self._given[role]
        for choices in (named & given, named, set() if named else given):
            if len(choices) == 1:
                return next(iter(choices))
        if named or given:
            among = ", ".join(sorted(named or given))
            raise RowError(
                line, f"it is not clear which {role} this is, of {among}", f"Give one with --{role}s."
            )
        assumed, why = _DEFAULTS[role], f"The file names no {role}"
        if role == "op" and self._ops_in_name:
            assumed, why = self._settle(role, self._ops_in_name, line), f"The file is named {self._file_name}"
        if (note := f"{why}, so {assumed} is assumed. Give --{role}s if that is wrong.") not in self._notes:
            self._notes.append(note)
        return assumed

    def op(self, title: Title, in_route: str | None, methods: list[str], is_shared: bool, line: int) -> str:
        """`methods` are ops that the table's other routes name. `is_shared` says that all name `in_route`."""
        given, named = self._given["op"], title.ops
        if in_route:
            narrower = {op for op in named if mentions.may_mean(in_route, op)}
            wider = any(mentions.may_mean(op, in_route) for op in named)
            if not is_shared or wider:
                return in_route
            named = narrower or named | {in_route}
        elif len(methods) > 1 and len(set(methods)) == 1 and named | given <= set(methods):
            return methods[0]  # several drivers of one op, beside a route that names none
        elif methods and len(given) != 1 and (not named or named & set(methods)):
            raise RowError(
                line,
                f"the routes' names speak of the ops {', '.join(sorted(set(methods)))}",
                "If they are ways to compute one op, name it with --ops. If not, add an `op` column.",
            )
        elif not named and not given and len(self._titled_ops) > 1:
            raise RowError(line, "this table names no op, though a later one does", "Give it with --ops.")
        if len(given) == 1 and len(self._titled_ops) == 1:
            (flag,) = given
            if all(mentions.may_mean(op, flag) for op in named):  # a title may be loose with its words
                return flag
        return self._settle("op", named, line)

    def dtype(self, title: Title, nearer: set[str], line: int) -> str:
        return self._settle("dtype", nearer if len(nearer) == 1 else title.dtypes, line)

    def _device_of_route(self, name: str) -> str | None:
        if device := mentions.device_in(name):
            return device
        is_foreign = name not in OWN_NAMES
        return CPU if is_foreign and self._names_a_gpu and mentions.names_a_cpu_library(name) else None
