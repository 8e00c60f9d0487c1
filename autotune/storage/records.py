"""Problems and boxes as JSON objects. Each axis is a key of its own."""

from __future__ import annotations

import difflib
import functools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from autotune.core.axes import BATCH, Axis, N, Option, Value, every_axis, in_order, is_flag
from autotune.core.boxes import Box
from autotune.core.problem import Problem
from autotune.core.spans import NO, YES, Span
from autotune.ops import registry
from autotune.storage.files import flag, text, whole_number

_KEYS_OF_A_RULE = ("route", "libraries")


def _option_value(axis: Option, value: Any) -> Value:
    if is_flag(axis):
        return flag(value, axis.name)
    if value not in axis.values:
        raise ValueError(f"{axis.name} must be one of {', '.join(map(str, axis.values))}, not {value!r:.40}")
    return axis.values[axis.values.index(value)]


def decode_problem(record: Mapping[str, Any]) -> Problem:
    op, dtype = text(record["op"], "op"), text(record["dtype"], "dtype")
    n, batch = whole_number(record["n"], "n"), whole_number(record["batch"], "batch")
    others = {
        axis: _option_value(axis, value) if isinstance(axis, Option) else whole_number(value, axis.name)
        for axis in registry.stored_axes(op)
        if axis.name in record
        for value in [record[axis.name]]
    }
    return Problem(op, dtype, n, batch, others)


def refuse_unknown_axes(op: str, keys: Iterable[str]) -> None:
    """For keys that were not read. Of an op that is not known they may be axes, which must not be dropped."""
    if op not in registry.OPS and (unread := sorted(keys)):
        raise ValueError(
            f"this release knows neither the op {op:.40} nor its key '{unread[0]:.40}'. If a later release "
            "wrote the file, upgrade linalg-autotune"
        )


def _encode_span(axis: Axis, span: Span) -> Any:
    if is_flag(axis) and span != axis.whole:
        return span == YES
    return axis.values_in(span) if isinstance(axis, Option) else [max(span.low, 1), span.high]


def encode_box(box: Box, also: Iterable[Axis] = ()) -> dict[str, Any]:
    """With the axes that it bounds, and `also` these."""
    return {axis.name: _encode_span(axis, box.span(axis)) for axis in in_order((*box.spans, *also))}


def _decode_values(axis: Option, values: Any) -> Span:
    if not isinstance(values, list) or not values:
        raise ValueError(f"{axis.name} must be a list of values, not {values!r:.40}")
    codes = {axis.values.index(_option_value(axis, value)) for value in values}
    if len(codes) <= max(codes) - min(codes):
        raise ValueError(f"{axis.name} skips a value of {list(axis.values)}, so it needs two rules")
    return Span(min(codes), max(codes))


def _decode_span(axis: Axis, stored: Any) -> Span:
    name = axis.name
    if isinstance(axis, Option) and not (is_flag(axis) and stored != [False, True]):
        return _decode_values(axis, stored)
    if is_flag(axis):
        return YES if flag(stored, name) else NO
    if not isinstance(stored, list) or len(stored) != 2:
        raise ValueError(f"{name} must be [least, largest], not {stored!r:.40}")
    low = whole_number(stored[0], f"the least {name}")
    return Span(low, None if stored[1] is None else whole_number(stored[1], f"the largest {name}", low))


def _check_spelling(record: Mapping[str, Any], axes: Sequence[Axis]) -> None:
    """Other keys may hold remarks, but a misspelt axis would silently widen the rule."""
    names = [axis.name for axis in axes]
    absent = [name for name in names if name not in record]
    for key in record.keys() - {*names, *_KEYS_OF_A_RULE}:
        if key.endswith("_batch"):  # a product, in a range
            continue
        if meant := difflib.get_close_matches(key[:20].lower(), absent, 1, 0.75):
            raise ValueError(f"there is no key '{key:.20}', so '{meant[0]}' may be meant")


@functools.lru_cache(maxsize=64)
def box_axes(op: str) -> tuple[Axis, ...]:
    return every_axis(registry.stored_axes(op))


def decode_box(record: Mapping[str, Any], op: str) -> Box:
    axes = box_axes(op)
    n, batch = _decode_span(N, record["n"]), _decode_span(BATCH, record["batch"])
    _check_spelling(record, axes)
    others = {axis: _decode_span(axis, record[axis.name]) for axis in axes[2:] if axis.name in record}
    return Box(n, batch, others)
