"""A workload file, as `autotune trace` writes it, as a person types it, or as a profile."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from autotune.core.axes import ADJOINT, COMMON_AXES, NRHS, UPPER, Axis, M, Option, Value, in_order, is_flag
from autotune.core.names import CPU, CUDA, DTYPES
from autotune.core.problem import Problem
from autotune.core.workload import WorkloadItem
from autotune.errors import FileError
from autotune.ops.declaration import Op
from autotune.ops.registry import FUNCTIONS, OPS
from autotune.readers import blocks, header, mentions, profiles, rows, text, vocabulary
from autotune.readers.numerals import Numerals, as_sizes
from autotune.readers.times import NOT_TIMED
from autotune.storage import files, workload_file

MAX_BYTES, MAX_CALLS = 16 << 20, 2**50
_HEADER_WITHIN = 100  # lines
_MAX_LISTED = 40  # in a note
# Columns for PyTorch's other arguments, with the values for which a table has rules.
_NO, _YES = ("false", "no", "0"), ("true", "yes", "1")
_TUNED_FOR = {"trans": ("n", *_NO), "adjoint": _NO, "left": _YES, "pivot": _YES}
_OWN_AXES = in_order(axis for op in OPS.values() for axis in op.axes if axis not in COMMON_AXES)
_OWN_ROLES = {
    **dict.fromkeys(("calls", "count", "ncalls", "numcalls", "callcount"), "calls"),
    "device": "device",
    "seconds": "seconds",
    "workloadversion": "version",
    header.role_key(workload_file.STOCK_COLUMN): "stock",
    **{name: name for name in _TUNED_FOR},
    **{header.role_key(axis.name): axis.name for axis in _OWN_AXES},
}
_READ = (
    "op",
    "dtype",
    "m",
    "n",
    "batch",
    "nrhs",
    "upper",
    "calls",
    "device",
    "version",
    "stock",
    "seconds",
    *_TUNED_FOR,
    *(axis.name for axis in _OWN_AXES),
)
# The functions of `torch.linalg`. A row for one that we do not tune is no mistake, as an unknown name is.
_IN_TORCH_LINALG = (
    "cond cross diagonal householder_product ldl_factor ldl_solve lu matmul "
    "matrix_norm matrix_power multi_dot norm tensorinv tensorsolve vander "
    "vecdot vector_norm"
)
_NRHS_IN_A_NOTE = re.compile(r"\bnrhs ?[=:] ?(n|\d+)\b")

_Row = dict[str, str]


def _roles(cells: Sequence[str]) -> list[str | None]:
    return [_OWN_ROLES.get(key) or header.ROLES.get(key) for key in map(header.role_key, cells)]


def _rows(lines: Sequence[str], path: Path) -> tuple[list[tuple[int, _Row]], str] | None:
    for delimiter in (each for each in blocks.DELIMITERS if each not in (blocks.ALIGNED, blocks.TABS)):
        for start, titles in blocks.split(lines[:_HEADER_WITHIN], delimiter):
            if {"op", "n"} <= set(roles := _roles(titles)):
                body = ((number, cells) for number, cells in blocks.split(lines, delimiter) if number > start)
                return list(_under(roles, body, path)), delimiter
    return None


def _rows_in(path: Path) -> tuple[list[tuple[int, _Row]], str, list[str]]:
    """Also their separator, and what a profile leaves unsaid."""
    content = files.read_bytes(path, files.MAX_BYTES if ".json" in path.name.lower() else MAX_BYTES)
    if profiles.is_trace(content):
        found, notes = profiles.from_trace(content, path)
    else:
        lines = text.lines_of(text.decoded(content, path), path)
        if sum(bool(line.strip(" \t,;|")) for line in lines) > workload_file.MAX_ROWS + _HEADER_WITHIN:
            raise FileError(
                f"{path} has more than {workload_file.MAX_ROWS} rows, which is the limit.",
                "Keep the commonest.",
            )
        if table := _rows(lines, path):
            return *table, []
        if not profiles.is_table(lines):
            raise FileError(
                f"{path} holds no workload.",
                "It needs a header such as `op,dtype,n,batch,calls`, or must be what torch.profiler wrote.",
            )
        found, notes = profiles.from_table(lines, path)
    if not found:
        raise FileError(
            f"{path} is a profile with no call of {', '.join(OPS)}.", "Profile a run that has one."
        )
    return found, ",", notes


def _under(
    roles: list[str | None], body: Iterator[tuple[int, list[str]]], path: Path
) -> Iterator[tuple[int, _Row]]:
    if twice := next((role for role in _READ if roles.count(role) > 1), None):
        raise FileError(f"{path}: two columns give the {twice}.", "Remove one.")
    for number, cells in body:
        filled = [cell for cell in cells if cell]
        row = {role: "" for role in roles if role in _READ} | {
            role: cell.lstrip("'") for role, cell in zip(roles, cells, strict=False) if role in _READ
        }
        is_prose = len(filled) < 2 and vocabulary.op_named(row["op"]) not in (*OPS, *FUNCTIONS)
        if is_prose or not filled or blocks.is_non_data_row(filled) or _roles(cells)[: len(roles)] == roles:
            continue
        if any(cells[len(roles) :]) and roles[-1] in _READ:
            raise FileError(
                f"{path}, line {number}: there are {len(cells)} cells under a header of {len(roles)}.",
                "Write numbers without commas.",
            )
        yield number, row | {"notes": " ".join(cells).lower()}


def _why_not_tuned(row: _Row, op: Op, n: int, numerals: Numerals) -> str | None:
    """Such a call stays on stock, whatever the table says."""
    m, forms = row.get("m", "").lower(), {form.name for form in op.forms}
    if M not in op.axes and m not in (*NOT_TIMED, "n") and numerals.count(m, "m") != n:
        return "m is not n"
    stated = {name: vocabulary.plain(row.get(name, "")).removesuffix(".0") for name in _TUNED_FOR}
    # Every form of an op has the same rules. LAPACK's `trans` is PyTorch's `adjoint`.
    stated = {
        name: value for name, value in stated.items() if name.replace("trans", ADJOINT.name) not in forms
    }
    other = (name for name, value in stated.items() if value not in (*NOT_TIMED, *_TUNED_FOR[name]))
    return next((f"{name} is {stated[name]:.20}" for name in other), None)


def _value_on(axis: Axis, row: _Row, n: int, numerals: Numerals, notes: list[str]) -> Value:
    stated = row.get(axis.name, "").lower()
    if axis == UPPER:
        return bool(rows.is_upper(stated))
    if isinstance(axis, Option):
        by_name = {str(value).lower(): value for value in axis.values}
        spellings = by_name | {axis.name_of(value): value for value in axis.values}
        spellings |= dict.fromkeys(_NO, False) | dict.fromkeys(_YES, True) if is_flag(axis) else {}
        if (word := stated.removesuffix(".0")) not in (*spellings, *NOT_TIMED):
            raise ValueError(f"{axis.name} is '{stated:.40}', and must be one of {', '.join(by_name)}")
        return spellings.get(word, axis.default)
    if axis == NRHS and not (
        stated := stated or next(iter(_NRHS_IN_A_NOTE.findall(row.get("notes", ""))), "")
    ):
        notes.append("A solve that gives no nrhs is taken to have one right-hand side.")
        return 1
    size = n if stated in ("n", "") else numerals.count(stated, axis.name)
    if size > rows.LARGEST_N:
        raise ValueError(f"{axis.name} must be from 1 to 2^20")
    return size


def _op_not_tuned(row: _Row, version: int) -> str | None:
    """From version 2 a trace has every call, with any dtype and sizes."""
    named = mentions.op_named_in_words(row["op"])
    is_known = named in _IN_TORCH_LINALG.split()
    return f"{named:.40}" if named not in (*OPS, *FUNCTIONS) and (is_known or version > 1) else None


def _why_on_stock(row: _Row, version: int) -> str | None:
    """A trace gives no reason for a call whose op was not yet tuned, though it may have no entries at all."""
    is_empty = "0" in (row.get(size) for size in ("m", "n", "batch", "nrhs"))
    has_other_dtype = vocabulary.dtype_named(row.get("dtype", "float32")) not in DTYPES
    unsaid = "empty" if is_empty else f"the dtype is {row['dtype']}" if has_other_dtype else None
    return row.get("stock") or (unsaid if version > 1 and row.get("seconds") else None)


def _note_on(what: str, left_out: Collection[str]) -> list[str]:
    listed = ", ".join(sorted(left_out)[:_MAX_LISTED]) + ", and more" * (len(left_out) > _MAX_LISTED)
    return [f"Rows of {what} are left out: {listed}."] * bool(left_out)


def _items(row: _Row, numerals: Numerals, notes: list[str]) -> Iterator[WorkloadItem]:
    named, dtype = mentions.op_named_in_words(row["op"]), vocabulary.dtype_named(row.get("dtype", "float32"))
    setting: Mapping[Option, Value] = {}
    if named in FUNCTIONS:
        named, setting = FUNCTIONS[named][0].name, FUNCTIONS[named][1].setting
    for role, name, known in (("op", named, tuple(OPS)), ("dtype", dtype, DTYPES)):
        if name not in known:
            raise ValueError(f"the {role} is '{name:.40}', and must be one of {', '.join(known)}")
    label, in_label = vocabulary.rows_in(row["n"]) if M in OPS[named].axes else (row["n"], None)
    shape = vocabulary.shape_in(label)
    if in_label:
        if row.get("m") and numerals.count(row["m"], "m") != in_label:
            raise ValueError(f"the shape '{row['n']}' does not have {row['m']} rows")
        row = row | {"m": str(in_label)}
    n = shape[0] if shape else numerals.count(row["n"], "n")
    if why := _why_not_tuned(row, OPS[named], n, numerals):
        notes.append(f"Rows in which {why} are left out, since such calls stay on stock.")
        return
    batch = numerals.batch(row["batch"]) if "batch" in row else shape[1] if shape and shape[1] else 1
    if shape and shape[1] not in (None, batch):
        raise ValueError(f"the shape '{row['n']}' does not have batch {batch}")
    calls = numerals.count(row["calls"], "calls") if "calls" in row else 1
    notes += [] if "batch" in row or shape else ["It has no batch column, so single matrices are assumed."]
    if not (0 < n <= rows.LARGEST_N and 0 < batch <= rows.LARGEST_BATCH and calls <= MAX_CALLS):
        raise ValueError("n must be from 1 to 2^20, batch to 2^40 and calls to 2^50")
    notes += [] if "dtype" in row else ["It has no dtype column, so float32 is assumed."]
    device = CPU if vocabulary.plain(row.get("device", "")) == CPU else CUDA
    values = {axis: _value_on(axis, row, n, numerals, notes) for axis in OPS[named].axes}
    values.update(setting.items())
    yield WorkloadItem(Problem(named, dtype, n, batch, values), calls, device)


def read(path: Path, device: str) -> tuple[list[WorkloadItem], list[str]]:
    """What the file asks of this kind of device, with like rows added up; and what had to be assumed."""
    found, delimiter, unsaid = _rows_in(path)
    notes = [*unsaid]
    if not found:
        raise FileError(
            f"{path} has no rows under its header.", "Trace a run that calls these ops, or add some."
        )
    numerals = Numerals(
        (), (row.get(role, "") for _, row in found for role in ("n", "batch", "calls")), delimiter
    )
    items: list[WorkloadItem] = []
    not_tuned: set[str] = set()
    on_stock: set[str] = set()
    with files.decoding(f"{path}, line {found[0][0]}", "Correct it and try again."):
        sizes = as_sizes([row["n"] for _, row in found])
    for (number, row), n in zip(found, sizes, strict=True):
        with files.decoding(f"{path}, line {number}" if number else str(path), "Correct it and try again."):
            version = numerals.count(row.get("version") or "1", workload_file.VERSION_COLUMN)
            files.check_not_newer(version, workload_file.VERSION, path)
            if op := _op_not_tuned(row, version):
                not_tuned.add(op)
            elif why := _why_on_stock(row, version):
                on_stock.add(f"{row['op']:.40} ({why:.80})")
            else:
                items += _items(row | {"n": n}, numerals, notes)
    notes += _note_on("ops that autotune does not tune", not_tuned) + _note_on(
        "calls that stay on stock", on_stock
    )
    if not items:
        raise FileError(
            f"{path} has no row that can be tuned. {notes[len(unsaid)]}",
            f"Add rows of {', '.join(OPS)}.",
        )
    # A program that was traced without a GPU still says which problems it has.
    own = [item for item in items if item.device == device] or items
    if len(own) < len(items):
        notes.append(f"{len(items) - len(own)} rows are for another kind of device, and are left out.")
    calls: Counter[WorkloadItem] = Counter()
    for item in own:
        calls[replace(item, calls=0, device="")] += item.calls
    added = (replace(item, calls=count) for item, count in calls.items())
    return sorted(added, key=lambda item: item.problem), [f"{path}: {n}" for n in dict.fromkeys(notes)]
