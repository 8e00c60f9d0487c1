"""The launches that copy or fill whole matrices."""

from __future__ import annotations

from enum import IntEnum
from pathlib import Path
from typing import Any

from autotune.kernels.arguments import Struct, ceil_div
from autotune.kernels.call import ABSENT, VECTOR_STRIDES, View
from autotune.kernels.kernel import WARP, Build, Kernel
from autotune.kernels.plan import LaunchConfig, PlanBuilder


class Job(IntEnum):
    """Without a source, COPY writes zeros. MIRROR copies only the upper triangle, with a real diagonal."""

    COPY, IDENTITY, FIND_EXPONENTS, MIRROR = range(4)


_ARGS = Struct(
    "CopyArgs",
    source="const T*",
    target="T*",
    exponents="int*",  # of each column's largest entry. A copy divides by that power of two
    flag="int*",  # for an entry that is not finite
    in_source=VECTOR_STRIDES,
    in_target=VECTOR_STRIDES,
    rows="int",
    columns="int",
    conjugates="int",
    job=Job,
)
_KERNEL = Kernel("lacpy", Path(__file__).with_name("lacpy.cu"), _ARGS)
_THREADS = 128


def build(dtype: str) -> Build:
    return _KERNEL.build(dtype, TILE=WARP, THREADS=_THREADS)


def launch(
    builder: PlanBuilder,
    job: Job,
    rows: int,
    columns: int,
    source: View = ABSENT,
    target: View = ABSENT,
    **fields: Any,
) -> None:
    call = builder.call
    grid = call.batch * ceil_div(rows, WARP) * ceil_div(columns, WARP)
    builder.launch(
        LaunchConfig(build(call.problem.dtype), grid, _THREADS, WARP * (WARP + 1) * call.item_bytes),
        job=job, rows=rows, columns=columns, source=source.start, in_source=source.strides,
        conjugates=source.is_conjugated, target=target.start, in_target=target.strides, **fields,
    )  # fmt: skip
