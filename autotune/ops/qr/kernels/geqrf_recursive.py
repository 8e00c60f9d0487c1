"""The QR factorisation of one tall or large matrix, and least squares by it.

Panels are factored by Householder reflections, and all else is matrix products. Within each block of columns
the method is recursive: factor the left half, apply it to the right half, and factor that.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from autotune.core.axes import M
from autotune.kernels import large
from autotune.kernels.arguments import Pointer, Struct, ceil_div, round_up
from autotune.kernels.call import VECTOR_STRIDES, Call, View
from autotune.kernels.kernel import WARP, Build, Kernel
from autotune.kernels.large import lacpy, larfb
from autotune.kernels.large.lacpy import Job
from autotune.kernels.plan import FLAG, Card, LaunchConfig, Plan, PlanBuilder, Planner
from autotune.ops.declaration import longer_side, shorter_side
from autotune.ops.qr import basis_size, has_basis
from autotune.ops.qr.kernels import geqr2
from autotune.ops.triangular.kernels import trsm_blocked
from autotune.ops.triangular.kernels.trsm_blocked import with_triangle

_RESULT_ARGS = Struct(
    "ResultArgs",
    source="const T*",
    tops="const T*",
    exponents="const int*",
    triangle="T*",
    residuals="Real*",
    flag="int*",  # for a diagonal that least squares cannot divide by
    in_source=VECTOR_STRIDES,
    in_tops=VECTOR_STRIDES,
    rows="int",
    columns="int",
    count="int",  # of the reflections
)
_RESULTS = Kernel(
    "geqrf_results", Path(__file__).with_name("geqrf_results.cu"), _RESULT_ARGS, includes=(large.HEADERS,)
)
_THREADS = 256


@dataclass(frozen=True)
class Tuning:
    panels: geqr2.Tuning = field(default_factory=geqr2.Tuning)
    block: int = larfb.MOST_REFLECTIONS  # columns, whose reflections are applied to the rest together


def _builds(tuning: Tuning, dtype: str, n: int) -> list[Build]:
    panels = (tuning.panels.build(dtype, width) for width in tuning.panels.widths(dtype))
    return [*panels, *larfb.builds(dtype), lacpy.build(dtype), _RESULTS.build(dtype, THREADS=_THREADS)]


def _aligned_workspace(builder: PlanBuilder, rows: int, columns: int) -> View:
    pitch = round_up(rows, 4)
    return View.column_major(builder.workspace(builder.call.batch * pitch * columns), pitch, columns)


def _write_results(builder: PlanBuilder, source: View, rows: int, columns: int, **fields: Any) -> None:
    call = builder.call
    build = _RESULTS.build(call.problem.dtype, THREADS=_THREADS)
    builder.launch(
        LaunchConfig(build, call.batch * columns, _THREADS, _THREADS // WARP * call.item_bytes),
        source=source.start, in_source=source.strides, rows=rows, columns=columns, **fields,
    )  # fmt: skip


class _Factorisation:
    """It plans geqrf when it is made. Q may then be applied to so many `others` columns."""

    def __init__(
        self, builder: PlanBuilder, tuning: Tuning, source: View, sides: tuple[int, int], others: int
    ) -> None:
        (rows, columns), call = sides, builder.call
        self._builder, self._rows, self._columns, self._count = builder, rows, columns, min(sides)
        self._item, width = call.item_bytes, min(tuning.block, self._count)
        self._blocks = [(k, min(k + width, self._count)) for k in range(0, self._count, width)]
        self._work = _aligned_workspace(builder, rows, columns)
        # For each column, the part of R in the rows of its own block.
        self._tops = View.column_major(
            builder.workspace(call.batch * width * self._count), width, self._count
        )
        self._taus = View.column_major(builder.workspace(call.batch * self._count), self._count, 1)
        self._panels = geqr2.Panels(builder, tuning.panels, rows, self._count)
        longest_sum = 2 * max(self._count, math.isqrt(rows))  # the bound on the residual grows with that
        self._reflector = larfb.Reflector(builder, width, max(columns, width + others), longest_sum)
        self._grams: dict[int, View] = {}  # VᴴV of a block, by its first column
        self._exponents = builder.zeros(call.batch * columns)

        # So that no square overflows. Scaling a column changes no reflection.
        lacpy.launch(builder, Job.FIND_EXPONENTS, rows, columns, source, exponents=self._exponents)
        lacpy.launch(builder, Job.COPY, rows, columns, source, self._work, exponents=self._exponents)
        for first, end in self._blocks:
            self._factor(first, end, first)
            if end < columns:
                gram, count = self._update(first, end, columns), end - first
                if others:
                    self._grams[first] = _aligned_workspace(builder, count, count)
                    lacpy.launch(builder, Job.COPY, count, count, gram, self._grams[first])

    def _block(self, first: int, end: int) -> larfb.Block:
        vectors, taus = (
            self._work.from_entry(first, first, self._item),
            self._taus.from_entry(first, 0, self._item),
        )
        return larfb.Block(vectors, taus, self._rows - first, end - first)

    def _factor(self, first: int, end: int, block_start: int) -> None:
        if (panels := ceil_div(end - first, self._panels.width)) > 1:
            middle = first + ceil_div(panels, 2) * self._panels.width
            self._factor(first, middle, block_start)
            self._update(first, middle, end)
            self._factor(middle, end, block_start)
            return
        block, tops = self._block(first, end), self._tops.from_entry(first - block_start, first, self._item)
        self._panels.launch(
            block.rows, block.count, work=block.vectors.start, in_work=block.vectors.strides, tops=tops.start,
            in_tops=tops.strides, taus=block.taus.start, taus_apart=block.taus.matrix,
            above=first - block_start,
        )  # fmt: skip

    def _update(self, first: int, middle: int, end: int) -> View:
        """The columns from the middle on. They lie beside the vectors, so their product also gives VᴴV."""
        block = self._block(first, middle)
        gram = self._reflector.products(block, block.vectors, end - first)
        products, target = (view.from_entry(0, block.count, self._item) for view in (gram, block.vectors))
        self._reflector.finish(block, gram, products, target, end - middle, is_adjoint=True)
        return gram

    def write_triangle(self, triangle: Pointer | None, rows: int, flag: Pointer | None = None) -> None:
        _write_results(
            self._builder, self._work, rows, self._columns, tops=self._tops.start, in_tops=self._tops.strides,
            exponents=self._exponents, count=self._count, triangle=triangle, flag=flag,
        )  # fmt: skip

    def write_basis(self, basis: View, columns: int) -> None:
        """orgqr. A block of reflections leaves earlier columns alone, and its own are still the identity."""
        lacpy.launch(self._builder, Job.IDENTITY, self._rows, columns, target=basis)
        for first, end in reversed(self._blocks):
            block, target = self._block(first, end), basis.from_entry(first, first, self._item)
            gram = self._grams.get(first) or self._reflector.products(block, block.vectors, block.count)
            products = self._reflector.products(
                block, target, block.count, after=block.count, rows=block.count
            )
            if end < columns:
                later = target.from_entry(0, block.count, self._item)
                self._reflector.products(block, later, columns - end, after=2 * block.count)
            self._reflector.finish(block, gram, products, target, columns - first, is_adjoint=False)

    def apply(self, whole: View, columns: int, *, is_adjoint: bool) -> None:
        """ormqr."""
        for first, end in self._blocks[:: 1 if is_adjoint else -1]:
            block, target = self._block(first, end), whole.from_entry(first, 0, self._item)
            gram = self._grams.get(first) or self._reflector.products(block, block.vectors, block.count)
            products = self._reflector.products(block, target, columns, after=block.count)
            self._reflector.finish(block, gram, products, target, columns, is_adjoint=is_adjoint)


def _plan_geqrf(tuning: Tuning, call: Call, card: Card) -> Plan:
    problem, builder = call.problem, PlanBuilder(call, card)
    rows, size = M.code(problem), basis_size(problem)
    factorisation = _Factorisation(
        builder, tuning, call.matrices, (rows, problem.n), size * has_basis(problem)
    )
    factorisation.write_triangle(call.pointer_to("triangle"), size)
    if has_basis(problem):
        factorisation.write_basis(View.column_major(call.pointer_to("basis"), rows, size), size)
    return builder.plan()


def _plan_gels(tuning: Tuning, call: Call, card: Card) -> Plan:
    """A wide matrix is factored as its adjoint, which gives the shortest solution."""
    long, short, builder = longer_side(call.problem), shorter_side(call.problem), PlanBuilder(call, card)
    is_wide, nrhs = M.code(call.problem) < long, call.nrhs
    factorisation = _Factorisation(builder, tuning, call.matrices.adjoint(is_wide), (long, short), nrhs)
    triangle = View.column_major(builder.workspace(call.batch * short * short), short, short)
    factorisation.write_triangle(triangle.start, short, FLAG)
    if is_wide:
        solution = View.column_major(call.solution.start, long, nrhs)
        lacpy.launch(builder, Job.COPY, long, nrhs, target=solution)
        with_triangle(builder, short, triangle.adjoint(), call.rhs, solution, is_upper=False)
        factorisation.apply(solution, nrhs, is_adjoint=False)
        lacpy.launch(builder, Job.COPY, long, nrhs, solution, solution, flag=FLAG)
        return builder.plan()
    reflected = _aligned_workspace(builder, long, nrhs)
    lacpy.launch(builder, Job.COPY, long, nrhs, call.rhs, reflected, flag=FLAG)
    factorisation.apply(reflected, nrhs, is_adjoint=True)
    with_triangle(builder, short, triangle, reflected, call.solution, is_upper=True)
    if long > short:
        rest = reflected.from_entry(short, 0, call.item_bytes)
        _write_results(builder, rest, long - short, nrhs, residuals=call.pointer_to("residuals"))
    return builder.plan()


def planner(tuning: Tuning) -> Planner:
    return Planner(partial(_plan_geqrf, tuning), partial(_builds, tuning))


def least_squares_planner(tuning: Tuning) -> Planner:
    return Planner(
        partial(_plan_gels, tuning),
        lambda dtype, n: [*_builds(tuning, dtype, n), *trsm_blocked.builds(dtype)],
    )


GEQRF, GELS = planner(Tuning()), least_squares_planner(Tuning())
