"""Applying a block of Householder reflections by matrix products (LAPACK's larfb)."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from autotune.kernels.arguments import Struct, ceil_div, round_up
from autotune.kernels.call import ABSENT, VECTOR_STRIDES, View
from autotune.kernels.kernel import WARP, Build, Kernel
from autotune.kernels.plan import LaunchConfig, PlanBuilder

_ARGS = Struct(
    "ReflectArgs",
    gram="const T*",
    taus="const T*",
    products="T*",
    in_gram=VECTOR_STRIDES,
    in_products=VECTOR_STRIDES,
    taus_apart="i64",  # from one matrix to the next
    batch="int",
    count="int",  # of the reflections
    columns="int",
    is_adjoint="int",
)
_SUM_ARGS = Struct("SumArgs", parts="const T*", target="T*", count="int", entries="int")
_LARFB = Kernel("larfb", Path(__file__).with_name("larfb.cu"), _ARGS)
_SUM = Kernel("sum_parts", Path(__file__).with_name("sum_parts.cu"), _SUM_ARGS)
_THREADS, _COLUMNS, _LANES_FOR_A_SUM = 64, 2, 4
_COUNTS = 64, 128, 256  # of reflections, up to which each build goes
MOST_REFLECTIONS = _COUNTS[-1]
_ENTRIES_FOR_A_BLOCK = 128 * 64  # of a product, roughly, in cuBLAS's kernels
_SHORTEST_PART, _MOST_PARTS_IN_TURN = 256, 16  # the first where a sum is split only to fill the card
Sizes = tuple[int, int, int]


def _substitution(dtype: str, count: int) -> Build:
    slots = next(most for most in _COUNTS if count <= most) // WARP
    return _LARFB.build(dtype, SLOTS=slots, COLUMNS=_COLUMNS, THREADS=_THREADS)


def _sum(dtype: str) -> Build:
    return _SUM.build(dtype, THREADS=_THREADS, LANES=_LANES_FOR_A_SUM)


def builds(dtype: str) -> list[Build]:
    return [*(_substitution(dtype, count) for count in _COUNTS), _sum(dtype)]


@dataclass(frozen=True)
class Block:
    """Some reflections. Their vectors are columns, in which the ones and the zeros above them are stored."""

    vectors: View
    taus: View
    rows: int
    count: int


class Reflector:
    """It has the workspace for so many reflections at once, and so many columns with theirs."""

    def __init__(self, builder: PlanBuilder, count: int, columns: int, longest_sum: int) -> None:
        """Rounding errors add up in a long sum of like terms, so one is split into parts of `longest_sum`."""
        self._builder, self._longest_sum, self._entries = (
            builder,
            round_up(longest_sum, WARP),
            count * columns,
        )
        self._workspace = builder.workspace(builder.call.batch * self._entries)
        self._parts, self._room_for_parts = ABSENT, 0

    def _part_by_part(self, left: View, right: View, target: View, sizes: Sizes, part: int) -> None:
        """For a batch, which takes the one axis that cuBLAS has."""
        (rows, columns, length), item = sizes, self._builder.call.item_bytes
        for first in range(0, length, part):
            factors = left.from_entry(0, first, item), right.from_entry(first, 0, item)
            self._builder.multiply(
                *factors, target, (rows, columns, min(part, length - first)), beta=int(first > 0)
            )

    def _in_parts_at_once(self, left: View, right: View, target: View, sizes: Sizes, part: int) -> None:
        builder, (rows, columns, length), item = self._builder, sizes, self._builder.call.item_bytes
        (whole, rest), count = divmod(length, part), ceil_div(length, part)
        if count * rows * columns > self._room_for_parts:
            self._room_for_parts = count * rows * columns
            self._parts = View(builder.workspace(self._room_for_parts, in_place_of=self._parts.start))
        parts, in_parts = View.column_major(self._parts.start, rows, columns), partial(replace, matrix=part)
        builder.multiply(in_parts(left), in_parts(right), parts, (rows, columns, part), batch=whole)
        if rest:
            ends = left.from_entry(0, length - rest, item), right.from_entry(length - rest, 0, item)
            builder.multiply(*ends, parts.from_entry(0, whole * columns, item), (rows, columns, rest))
        grid = ceil_div(rows * columns * _LANES_FOR_A_SUM, _THREADS)
        builder.launch(
            LaunchConfig(_sum(builder.call.problem.dtype), grid, _THREADS), parts=parts.start,
            target=target.start, count=count, entries=rows * columns,
        )  # fmt: skip

    def _split_product(self, left: View, right: View, target: View, sizes: Sizes) -> None:
        builder, (rows, columns, length) = self._builder, sizes
        if builder.call.batch > 1:
            part = max(self._longest_sum, round_up(ceil_div(length, _MOST_PARTS_IN_TURN), WARP))
            self._part_by_part(left, right, target, sizes, part)
            return
        blocks = ceil_div(max(rows, 64) * max(columns, 64), _ENTRIES_FOR_A_BLOCK)
        to_fill_the_card = round_up(ceil_div(length * blocks, 2 * builder.card.multiprocessors), WARP)
        part = max(_SHORTEST_PART, to_fill_the_card)
        part = min(part if length >= 4 * part else length, self._longest_sum)
        (self._in_parts_at_once if part < length else self._part_by_part)(left, right, target, sizes, part)

    def products(self, block: Block, others: View, columns: int, *, after: int = 0, rows: int = 0) -> View:
        """VᴴC, in the workspace after so many columns of it. C may be zero below some `rows`."""
        whole = View(self._workspace, self._entries, 0, block.count, 1)
        target = whole.from_entry(0, after, self._builder.call.item_bytes)
        self._split_product(
            block.vectors.adjoint(), others, target, (block.count, columns, rows or block.rows)
        )
        return target

    def finish(
        self, block: Block, gram: View, products: View, target: View, columns: int, *, is_adjoint: bool
    ) -> None:
        """Applies Q or its adjoint to the target, given VᴴV and the target's `products`."""
        builder, call = self._builder, self._builder.call
        grid = ceil_div(call.batch * ceil_div(columns, _COLUMNS), _THREADS // WARP)
        builder.launch(
            LaunchConfig(_substitution(call.problem.dtype, block.count), grid, _THREADS), gram=gram.start,
            in_gram=gram.strides, products=products.start, in_products=products.strides,
            taus=block.taus.start, taus_apart=block.taus.matrix, batch=call.batch, count=block.count,
            columns=columns, is_adjoint=is_adjoint,
        )  # fmt: skip
        builder.multiply(
            block.vectors, products, target, (block.rows, columns, block.count), alpha=-1, beta=1
        )
