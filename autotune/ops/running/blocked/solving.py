"""The launches of an op that factors by LU, substitutes, or both."""

from __future__ import annotations

import pkgutil
from enum import IntEnum
from typing import Any

from autotune.ops.lu.stock import starts_of_cusolvers_panels
from autotune.ops.running.blocked import builds
from autotune.ops.running.blocked.schedule import IDENTITY, Address, Schedule, View
from autotune.ops.running.launches import WARP, divided_up
from autotune.ops.running.steps import Diagonal, Factoring, Steps, Substituting, Swaps

_THREADS_FOR_ROWS, _MOVED_BYTES = 128, 16 << 10  # of one block


class _Job(IntEnum):
    """As in blocked_rows.cu."""

    FOLLOW_SWAPS, MOVE_ROWS, DETERMINANT = range(3)


def _vectors(schedule: Schedule) -> dict[str, int]:
    posed = schedule.posed
    nrhs = posed.problem.n if posed.op.rhs_at is None else posed.nrhs
    return {"nrhs": nrhs, "vectors": nrhs * posed.batch.repeats}


def substitute(
    schedule: Schedule, n: int, triangle: View, source: View, target: View, *, is_upper: bool, **fields: Any
) -> None:
    if is_upper:
        size = schedule.dtype.itemsize
        triangle = triangle.upside_down(n, size).transposed().upside_down(n, size).transposed()
        source, target = source.upside_down(n, size), target.upside_down(n, size)
    vectors, dtype, batch = _vectors(schedule), schedule.problem.dtype, schedule.posed.batch.matrices
    count, kernel = vectors["vectors"], builds.VECTOR
    if count > 1 or source is IDENTITY or not (tiles := builds.vector_tiles(dtype)):
        kernel = builds.SUBSTITUTION
        tiles = builds.substitution_tiles(dtype, n, batch, count, schedule.card.multiprocessors)
    chains = batch * divided_up(count, tiles.width)
    schedule.launch(
        tiles.build(kernel, dtype), chains * divided_up(n, tiles.height),
        builds.THREADS_OF_A_TILE, factor=triangle, source=source, target=target,
        counters=schedule.counters(chains), n=n, **vectors, **fields,
    )  # fmt: skip


def _move_rows(schedule: Schedule, target: View, order: Address, nrhs: int, vectors: int) -> None:
    n = schedule.problem.n
    vector_bytes = n * schedule.dtype.itemsize
    at_once = min(vectors, max(1, _MOVED_BYTES // vector_bytes))
    schedule.launch(
        builds.for_rows(schedule.problem.dtype), schedule.posed.batch.matrices * divided_up(vectors, at_once),
        _THREADS_FOR_ROWS, at_once * vector_bytes, job=_Job.MOVE_ROWS, target=target, order=order, n=n,
        nrhs=nrhs, vectors=vectors, vectors_a_block=at_once,
    )  # fmt: skip


def _factor(schedule: Schedule, how: Factoring, named: dict[str, Address], swaps: dict[str, Address]) -> View:
    (dtype, n), batch = (schedule.problem.dtype, schedule.problem.n), schedule.posed.batch.matrices
    lu = View.column_major(named.get("lu") or schedule.numbers(batch * n * n), n, n)
    pivots = named.get("pivots") or schedule.integers(batch * n)
    panels = sum(1 << start // 64 for start in starts_of_cusolvers_panels(n) if how.as_cusolver)
    strips = builds.lu_strips(dtype, n)
    schedule.launch(
        strips.build(builds.LU, dtype), batch * divided_up(n, strips.columns), strips.threads(n),
        factor=lu, source=schedule.matrices.transposed(how.of_transpose), counters=schedule.counters(batch),
        pivots=pivots, info=named.get("info") or schedule.integers(batch), order=swaps["order"],
        position=swaps["position"], n=n, source_rows=n, nrhs=n, vectors=n,
        cusolvers_panels=panels, by_modulus=how.by_modulus,
        has_flaw=schedule.flag_for_stock() if how.is_irregular else Address(),
    )  # fmt: skip
    _move_rows(schedule, lu, swaps["order"], n, n)
    if "determinant" in named:
        schedule.launch(
            builds.for_rows(dtype), batch, WARP, 0, job=_Job.DETERMINANT, factor=lu, pivots=pivots, n=n,
            determinant=named["determinant"], logarithm=named.get("logarithm", Address()),
        )  # fmt: skip
    return lu


def _follow_swaps(schedule: Schedule, swaps: dict[str, Address]) -> None:
    n = schedule.problem.n
    blocks = schedule.posed.batch.matrices * divided_up(n, _THREADS_FOR_ROWS)
    schedule.launch(
        builds.for_rows(schedule.problem.dtype), blocks, _THREADS_FOR_ROWS, 4 * n,
        job=_Job.FOLLOW_SWAPS, pivots=schedule.input("pivots"), **swaps, n=n,
    )  # fmt: skip


def _solve(schedule: Schedule, how: Substituting, factor: View, swaps: dict[str, Address]) -> None:
    n, source, solution = schedule.problem.n, schedule.rhs, schedule.solution
    factor = factor.transposed(how.is_transposed).conjugated(how.is_conjugated)
    order = swaps["order"] if how.swaps == Swaps.FIRST else Address()
    for diagonal, is_upper in ((how.forward, False), (how.backward, True)):
        if diagonal != Diagonal.SKIPPED:
            substitute(
                schedule, n, factor.adjoint(is_upper and how.is_mirrored), source, solution,
                is_upper=is_upper, has_unit_diagonal=diagonal == Diagonal.ONES, order=order,
            )  # fmt: skip
            source, order = solution, Address()
    if how.swaps == Swaps.LAST:
        _move_rows(schedule, solution, swaps["position"], **_vectors(schedule))


def by_steps(schedule: Schedule, *arguments: Any) -> None:
    op, problem = schedule.posed.op, schedule.problem
    assert op.blocked and op.blocked.steps
    steps: Steps = pkgutil.resolve_name(op.blocked.steps)(problem, *arguments)
    factor, swaps = schedule.matrices, {}
    if steps.factoring or (steps.substituting and steps.substituting.swaps):
        swaps = {
            name: schedule.integers(schedule.posed.batch.matrices * problem.n)
            for name in ("order", "position")
        }
    if steps.factoring:
        factor = _factor(
            schedule, steps.factoring, dict(zip(steps.outputs, schedule.outputs, strict=True)), swaps
        )
    elif swaps:
        _follow_swaps(schedule, swaps)
    if steps.substituting:
        _solve(schedule, steps.substituting, factor, swaps)
