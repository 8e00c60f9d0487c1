"""The launches of the blocked QR, and of least squares by it."""

from __future__ import annotations

from enum import IntEnum
from typing import Any

from torch import Tensor

from autotune.core.axes import M
from autotune.ops.declaration import longer_side, shorter_side
from autotune.ops.qr import basis_size, has_basis
from autotune.ops.running.blocked import builds
from autotune.ops.running.blocked.schedule import IDENTITY, Address, Schedule, View
from autotune.ops.running.blocked.solving import substitute
from autotune.ops.running.launches import divided_up


class _Job(IntEnum):
    """As in blocked_qr.cu."""

    FACTOR, TIMES_ADJOINT_OF_Q, TIMES_Q = range(3)


class _Reflections:
    """Of matrices that have so many rows and columns."""

    def __init__(self, schedule: Schedule, rows: int, columns: int) -> None:
        self._schedule, self._rows, self._count = schedule, rows, min(rows, columns)
        batch = schedule.problem.batch
        self.packed = View.column_major(schedule.numbers(batch * rows * columns), rows, columns)
        self._taus = schedule.numbers(batch * self._count)

    def launch(self, job: _Job, source: View, vectors: int, **fields: Any) -> None:
        dtype, batch = self._schedule.problem.dtype, self._schedule.problem.batch
        strips = builds.qr_strips(dtype, self._rows, batch, self._schedule.card.multiprocessors)
        fields.setdefault("source_rows", self._rows)
        if job == _Job.FACTOR:
            fields["counters"] = self._schedule.counters(batch)
        self._schedule.launch(
            strips.build(builds.QR, dtype), batch * divided_up(vectors, strips.columns),
            strips.threads(self._rows), job=job, factor=self.packed, taus=self._taus, source=source,
            rows=self._rows, n=self._count, nrhs=vectors, vectors=vectors, **fields,
        )  # fmt: skip


def qr(schedule: Schedule, matrices: Tensor, mode: str) -> None:
    m, n, size = M.code(schedule.problem), schedule.problem.n, basis_size(schedule.problem)
    basis, triangle = (
        View.column_major(schedule.outputs[0], m, size),
        View.column_major(schedule.outputs[1], size, n),
    )
    reflections = _Reflections(schedule, m, n)
    reflections.launch(_Job.FACTOR, schedule.matrices, n, target=triangle, target_rows=size)
    if has_basis(schedule.problem):
        reflections.launch(_Job.TIMES_Q, IDENTITY, size, target=basis, target_rows=m)


def lstsq(schedule: Schedule, matrices: Tensor, rhs: Tensor) -> None:
    """A wide matrix is factored as its adjoint, which gives the shortest solution."""
    long, short, nrhs = longer_side(schedule.problem), shorter_side(schedule.problem), schedule.posed.nrhs
    is_wide, solution = M.code(schedule.problem) < long, schedule.solution
    reflections = _Reflections(schedule, long, short)
    flag = schedule.flag_for_stock()
    reflections.launch(_Job.FACTOR, schedule.matrices.adjoint(is_wide), short, has_flaw=flag)
    if is_wide:
        substitute(schedule, short, reflections.packed.adjoint(), schedule.rhs, solution, is_upper=False)
        reflections.launch(
            _Job.TIMES_Q, solution, nrhs, source_rows=short, target=solution, target_rows=long, has_flaw=flag
        )
    else:
        residuals = schedule.outputs[1] if long > short else Address()
        reflections.launch(
            _Job.TIMES_ADJOINT_OF_Q,
            schedule.rhs,
            nrhs,
            target=solution,
            target_rows=short,
            residuals=residuals,
            has_flaw=flag,
        )
        substitute(schedule, short, reflections.packed, solution, solution, is_upper=True)
