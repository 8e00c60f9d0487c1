"""A box is a span on every axis. Rules, limits and ranges are boxes."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any, TypeVar

from autotune.core.axes import BATCH, Axis, N, Size, Value, in_order
from autotune.core.problem import Problem
from autotune.core.spans import Span

_Label = TypeVar("_Label", bound=Hashable)
_ANY_SIZE = Span()


@dataclass(frozen=True, slots=True, init=False)
class Box:
    n: Span
    batch: Span
    others: tuple[tuple[Axis, Span], ...]  # only those that leave something out

    def __init__(
        self,
        n: Span = _ANY_SIZE,
        batch: Span = _ANY_SIZE,
        others: Mapping[Any, Span] | Iterable[tuple[Axis, Span]] = (),
    ) -> None:
        bounded = [(axis, span) for axis, span in dict(others).items() if span != axis.whole]
        object.__setattr__(self, "n", n)
        object.__setattr__(self, "batch", batch)
        object.__setattr__(self, "others", tuple(sorted(bounded, key=lambda pair: pair[0].order)))

    @classmethod
    def of(cls, spans: Mapping[Any, Span]) -> Box:
        others = dict(spans)
        return Box(others.pop(N, _ANY_SIZE), others.pop(BATCH, _ANY_SIZE), others)

    @classmethod
    def around(cls, problems: Sequence[Problem], axes: Iterable[Axis]) -> Box:
        """The least box that holds these problems. It is bounded on these axes alone."""
        codes = {axis: list(map(axis.code, problems)) for axis in axes}
        return cls.of({axis: Span(min(own), max(own)) for axis, own in codes.items() if own})

    @property
    def spans(self) -> dict[Axis, Span]:
        """On n, on batch, and on the other axes that it bounds."""
        return {N: self.n, BATCH: self.batch, **dict(self.others)}

    @property
    def bounds(self) -> dict[Axis, Span]:
        """The axes on which this box leaves something out."""
        return {axis: span for axis, span in self.spans.items() if span != axis.whole}

    @property
    def as_stored(self) -> Box:
        """A file counts every size from 1. A fit's span may start at 0, the code of a size not given."""
        others = {axis: span & Span() if isinstance(axis, Size) else span for axis, span in self.others}
        return Box(self.n, self.batch, others)

    def span(self, axis: Axis) -> Span:
        return self.spans.get(axis) or axis.whole

    def with_span(self, axis: Axis, span: Span) -> Box:
        return Box.of({**self.spans, axis: span})

    def __contains__(self, problem: Problem) -> bool:
        return (
            problem.n in self.n
            and problem.batch in self.batch
            and all(axis.code(problem) in span for axis, span in self.others)
        )

    def nearest(self, problem: Problem) -> Problem:
        """The problem, with its sizes brought inside. A size that equals n follows it."""
        n = self.n.nearest(problem.n)
        sizes: dict[Axis, Value] = {
            axis: self.span(axis).nearest(n if size == problem.n else size)
            for axis, size in problem.other_sizes.items()
        }
        return problem.with_values({N: n, BATCH: self.batch.nearest(problem.batch), **sizes})

    def meets(self, other: Box) -> bool:
        """As `&` and `empty`, but quick for the many pairs that already part on n or batch."""
        return self.n.meets(other.n) and self.batch.meets(other.batch) and not (self & other).empty

    def without(self, hole: Box) -> list[Box]:
        """The rest of this box, as boxes that do not overlap."""
        if not self.meets(hole):
            return [self]
        rest, box = [], self
        for axis, cut in hole.bounds.items():
            span = box.span(axis)
            sides = [Span(max(span.low, int(isinstance(axis, Size))), cut.low - 1)]
            sides += [] if cut.high is None else [Span(cut.high + 1, span.high)]
            rest += [box.with_span(axis, side) for side in sides if not side.empty]
            box = box.with_span(axis, span & cut)
        return rest

    def without_all(self, holes: Iterable[Box]) -> list[Box]:
        pieces = [self]
        for hole in filter(self.meets, holes):
            pieces = [rest for piece in pieces for rest in piece.without(hole)]
        return pieces

    def __and__(self, other: Box) -> Box:
        others = dict(self.others)
        for axis, span in other.others:
            others[axis] = others[axis] & span if axis in others else span
        return Box(self.n & other.n, self.batch & other.batch, others)

    @property
    def empty(self) -> bool:
        return self.n.empty or self.batch.empty or any(span.empty for _, span in self.others)

    @property
    def variant(self) -> str:
        """What it asks beyond n and batch."""
        return ", ".join(axis.describe(span) for axis, span in self.others)


def bounded_axes(boxes: Iterable[Box]) -> tuple[Axis, ...]:
    """n, batch, and every other axis that any of the boxes bounds."""
    return in_order((N, BATCH, *(axis for box in boxes for axis, _ in box.others)))


def corner(box: Box, axes: Iterable[Axis]) -> list[int]:
    """Its least codes, by which boxes are put in order."""
    spans = box.spans
    return [(spans.get(axis) or axis.whole).low for axis in axes]


def join_neighbours(boxes: Iterable[tuple[Box, _Label]]) -> list[tuple[Box, _Label]]:
    """Join boxes that are alike: along batch, and then along n. They come in order of n and then of batch."""
    joined: list[tuple[Box, _Label]] = []
    growing: dict[tuple[Span, _Label], int] = {}
    for n, band in groupby(boxes, lambda item: item[0].n):
        previous, growing = growing, {}
        for label, run in groupby(band, lambda item: item[1]):
            batches = [box.batch for box, _ in run]
            batch = Span(batches[0].low, batches[-1].high)
            index = growing[batch, label] = previous.get((batch, label), len(joined))
            if index == len(joined):
                joined.append((Box(n, batch), label))
            else:
                joined[index] = Box(Span(joined[index][0].n.low, n.high), batch), label
    return joined


def join_touching(boxes: Iterable[tuple[Box, _Label]]) -> list[tuple[Box, _Label]]:
    """Join boxes that are alike and together make a box, on any axis. They come in order of their corners."""
    joined = list(boxes)
    axes = bounded_axes(box for box, _ in joined)
    joined.sort(key=lambda item: corner(item[0], axes))
    before = None
    while len(joined) != before:
        before = len(joined)
        for axis in reversed(axes):
            lines: dict[tuple[Box, _Label], list[Span]] = {}
            for box, label in joined:
                span, line = box.span(axis), lines.setdefault((box.with_span(axis, axis.whole), label), [])
                touches = line and line[-1].high == span.low - 1
                line.append(Span(line.pop().low, span.high) if touches else span)
            joined = [
                (box.with_span(axis, span), label) for (box, label), line in lines.items() for span in line
            ]
            joined.sort(key=lambda item: corner(item[0], axes))
    return joined
