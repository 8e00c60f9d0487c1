"""The inverse from a large Cholesky factor (potri), in a third of the arithmetic of solving for the identity.

With K = UᴴU, it solves UW = I a block of rows at a time, and forms half of WWᴴ. Both skip W's zeros.
"""

from __future__ import annotations

from functools import partial

from autotune.core.axes import UPPER
from autotune.kernels.call import Call, View
from autotune.kernels.large import lacpy
from autotune.kernels.large.lacpy import Job
from autotune.kernels.plan import Card, Plan, PlanBuilder, Planner
from autotune.ops.triangular.kernels import trsm_blocked


def _plan(height: int, call: Call, card: Card) -> Plan:
    n, builder, at = (
        call.problem.n,
        PlanBuilder(call, card),
        partial(View.from_entry, item_bytes=call.item_bytes),
    )
    blocks = [(first, min(height, n - first)) for first in range(0, n, height)]
    factor = result = View.column_major(call.pointer_to("result"), n, n)  # which is free until the end
    half = View.column_major(builder.workspace(call.batch * n * n), n, n)
    lacpy.launch(builder, Job.COPY, n, n, call.matrices.adjoint(not call.problem.get(UPPER)), factor)
    lacpy.launch(builder, Job.IDENTITY, n, n, target=half)
    for first, count in reversed(blocks):
        rows, triangle = at(half, first, first), at(factor, first, first)
        trsm_blocked.with_triangle(builder, count, triangle, rows, rows, is_upper=True, nrhs=n - first)
        if first:
            sizes = first, n - first, count
            builder.multiply(at(factor, 0, first), rows, at(half, 0, first), sizes, alpha=-1, beta=1)
    for first, count in blocks:
        own, sizes = at(half, first, first), (count, first + count, n - first)
        builder.multiply(own, at(half, 0, first).adjoint(), at(result, first, 0), sizes)
    lacpy.launch(builder, Job.MIRROR, n, n, result.adjoint(), result)
    return builder.plan()


def planner(height: int) -> Planner:
    return Planner(partial(_plan, height), lambda dtype, n: [lacpy.build(dtype), *trsm_blocked.builds(dtype)])


POTRI = planner(height=512)
