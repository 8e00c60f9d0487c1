"""The launch of the blocked Cholesky factorisation."""

from __future__ import annotations

from torch import Tensor

from autotune.ops.running.blocked import builds
from autotune.ops.running.blocked.schedule import Schedule, View
from autotune.ops.running.launches import divided_up


def cholesky(schedule: Schedule, matrices: Tensor, upper: bool) -> None:
    """The kernel makes upper factors. A lower one is the transpose of the upper one of the transpose."""
    dtype, n, batch = schedule.problem.dtype, schedule.problem.n, schedule.problem.batch
    tiles = builds.cholesky_tiles(dtype, n, batch, schedule.card.multiprocessors)
    count, target = (
        divided_up(n, tiles.height),
        View.column_major(schedule.outputs[0], n, n).transposed(not upper),
    )
    schedule.launch(
        tiles.build(builds.CHOLESKY, dtype), batch * count * (count + 1) // 2, builds.THREADS_OF_A_TILE,
        factor=target.adjoint(), source=schedule.matrices.transposed(not upper), target=target,
        counters=schedule.counters(batch * count), info=schedule.outputs[1], n=n, nrhs=n, vectors=n,
    )  # fmt: skip
