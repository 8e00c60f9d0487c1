"""What `torch.profiler` writes, a Chrome trace or its table of averages, as the rows of a workload."""

from __future__ import annotations

import json
import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import zip_longest
from pathlib import Path
from typing import Any, NamedTuple

from autotune.core.axes import LEFT
from autotune.core.names import DTYPES
from autotune.errors import FileError
from autotune.ops.declaration import Op
from autotune.ops.registry import OPS
from autotune.readers import blocks, header, vocabulary
from autotune.storage import files

Shapes = tuple[tuple[int, ...], ...]
Rows = list[tuple[int, dict[str, str]]]

_DTYPES = {"c10::complex<float>": "complex64", "c10::complex<double>": "complex128"}
_OPERATOR = re.compile(r"aten::_?(?:linalg_)?(\w+)")
_BY_OPERATOR = {
    own.name.lstrip("_").removeprefix("linalg_"): op for op in OPS.values() for own in op.operators
}
_SHAPE = re.compile(r"\[([\d, ]*)\]")
_CALLS = ("ofcalls", "calls", "count", "numberofcalls")
_NO_DEVICE = "A profile does not say on which device a call ran, so every call counts."


class _Event(NamedTuple):
    thread: str
    start: float
    end: float
    operator: str
    arguments: dict[str, Any]


def _op_of(operator: str) -> Op | None:
    """Also for the operators that only wrap the op's own, as `linalg_inv` wraps `linalg_inv_ex`."""
    match = _OPERATOR.fullmatch(operator)
    return (_BY_OPERATOR.get(match[1]) or OPS.get(vocabulary.op_named(match[1]))) if match else None


def _without_shapes(path: Path) -> FileError:
    return FileError(
        f"{path} is a profile without shapes.",
        "Profile with record_shapes=True, and for a table call key_averages(group_by_input_shape=True). Or "
        "record the program with `autotune trace`.",
    )


def _has_out(op: Op, shapes: Shapes) -> bool:
    """Such a call stays on stock. It is also how one operator calls another for a part of its work."""
    return any(shapes[len(op.inputs) :])


def _sizes(op: Op, shapes: Shapes, *, is_left: bool = True) -> dict[str, str]:
    if len(shapes) < len(op.inputs) or len(matrices := shapes[op.matrices_at]) < 2:
        raise ValueError(f"the shapes {list(map(list, shapes))!s:.80} are not those of a call of {op.name}")
    sizes, batch = {"m": matrices[-2], "n": matrices[-1]}, matrices[:-2]
    if op.rhs_at is not None:
        sides = shapes[op.rhs_at]
        may_be_vector = list(op.inputs.values())[op.rhs_at].may_be_vector
        if len(sides) < 2 or (may_be_vector and sides == matrices[:-1]):
            sides = (*sides, 1)
        sizes["nrhs"] = sides[-1 if is_left else -2]
        batch = tuple(map(max, zip_longest(batch[::-1], sides[-3::-1], fillvalue=1)))
    sizes["batch"] = math.prod(batch)
    return {name: str(size) for name, size in sizes.items()} | {"stock": "empty" * (0 in sizes.values())}


def _kept(record: dict[str, Any]) -> Any:
    """A trace has millions of other events, which are dropped as it is parsed."""
    if "ph" not in record:
        return record
    if not _op_of(str(name := record.get("name"))) or record["ph"] != "X":
        return None
    start = float(record["ts"])
    thread = f"{record.get('pid')} {record.get('tid')}"
    return _Event(thread, start, start + float(record["dur"]), str(name), record.get("args", {}))


def _setting_of(op: Op, operator: str) -> dict[str, str]:
    """The options that only an operator's name tells, as `linalg_eigvals` does."""
    name = operator.removeprefix("aten::").lstrip("_")
    setting = next((each.setting for each in op.operators if each.name.lstrip("_") == name), {})
    return {option.name: str(value).lower() for option, value in setting.items()}


def _calls(events: list[_Event]) -> Iterator[tuple[Op, dict[str, Any]]]:
    """The outermost operators. Of a wrapper, the arguments are taken from the op's own operator inside it."""
    nests: list[list[_Event]] = []
    for event in sorted(events, key=lambda event: (event.thread, event.start, -event.end)):
        if not nests or nests[-1][0].thread != event.thread or event.start >= nests[-1][0].end:
            nests.append([])
        nests[-1].append(event)
    for nest in nests:
        op = _op_of(nest[0].operator)
        assert op
        own = {f"aten::{operator.name}" for operator in op.operators}
        event = next((event for event in nest if event.operator in own), nest[0])
        yield op, event.arguments | {"setting": _setting_of(op, event.operator)}


def _row_of(op: Op, arguments: dict[str, Any]) -> dict[str, str]:
    shapes = tuple(tuple(map(int, sizes)) for sizes in arguments["Input Dims"])
    flags = (each for each in op.untimed_arguments if each.type == "bool")
    names = [each.name for each in (*op.options, *op.forms)] or [each.name for each in flags]
    given = arguments.get("Concrete Inputs", [])[len(op.inputs) :]
    row = {name: str(value).lower() for name, value in zip(names, given, strict=False) if value}
    row |= arguments["setting"] | _sizes(op, shapes, is_left=row.get(LEFT.name) != "false")
    dtype = str(arguments["Input type"][op.matrices_at])
    row |= {"op": op.name, "dtype": _DTYPES.get(dtype) or vocabulary.dtype_named(dtype)}
    if row["dtype"] not in DTYPES:
        row["stock"] = f"the dtype is {dtype}"
    return row | ({"stock": "it has out="} if _has_out(op, shapes) else {})


def is_trace(content: bytes) -> bool:
    return b'"traceEvents"' in content


def from_trace(content: bytes, path: Path) -> tuple[Rows, list[str]]:
    with files.decoding(str(path), "Export the trace again."):
        events = json.loads(content, object_hook=_kept)["traceEvents"]
        calls = list(_calls([event for event in events if isinstance(event, _Event)]))
        if any("Input Dims" not in arguments for _, arguments in calls):
            raise _without_shapes(path)
        counts = Counter(tuple(_row_of(*call).items()) for call in calls)
    rows = [(0, dict(row) | {"calls": str(count)}) for row, count in counts.items()]
    unsaid = {o.name for op, _ in calls for o in op.options if isinstance(o.default, str)}
    assumed = f"A trace does not give {' or '.join(sorted(unsaid))}, so the default is assumed."
    return rows, [_NO_DEVICE, *[assumed] * bool(unsaid)]


def is_table(lines: Sequence[str]) -> bool:
    return any("aten::" in line for line in lines)


def _columns(lines: Sequence[str], path: Path) -> tuple[str, int, int]:
    """The separator, and the places of the calls and the shapes."""
    for delimiter in blocks.DELIMITERS:
        for _, titles in blocks.split([line for line in lines if "hapes" in line.lower()][:100], delimiter):
            keys = [header.role_key(title) for title in titles]
            if "inputshapes" in keys and (calls := next((key for key in keys if key in _CALLS), None)):
                return delimiter, keys.index(calls), keys.index("inputshapes")
    raise _without_shapes(path)


def from_table(lines: Sequence[str], path: Path) -> tuple[Rows, list[str]]:
    delimiter, calls_at, shapes_at = _columns(lines, path)
    counts: defaultdict[tuple[Any, ...], Counter[str]] = defaultdict(Counter)  # then by operator
    rows = {}
    for line, cells in blocks.split(lines, delimiter):
        operator = next((cell.lower() for cell in cells if cell.lower().startswith("aten::")), "")
        if not (op := _op_of(operator)):
            continue
        with files.decoding(f"{path}, line {line}", "Paste the table whole."):
            if len(cells) <= max(calls_at, shapes_at) or not cells[calls_at].isdigit():
                raise ValueError("this row does not give its calls and its shapes")
            # The table cuts long lists of shapes short, so the last one may be open.
            listed = cells[shapes_at][1:] + "]"
            shapes = tuple(tuple(map(int, re.findall(r"\d+", sizes))) for sizes in _SHAPE.findall(listed))
            if not any(shapes):
                raise _without_shapes(path)
            if not _has_out(op, shapes):
                setting = _setting_of(op, operator)
                key = op.name, shapes[: len(op.inputs)], *setting.values()
                counts[key][operator] += int(cells[calls_at])
                rows[key] = line, {"op": op.name, **setting, **_sizes(op, shapes)}
    # A wrapper and the operator inside it are the same calls.
    found = [(line, row | {"calls": str(max(counts[key].values()))}) for key, (line, row) in rows.items()]
    has_options = any(OPS[row["op"]].options for _, row in rows.values())
    assumed = "The table does not give options such as `upper`, so their defaults are assumed."
    return found, [_NO_DEVICE, *[assumed] * has_options]
