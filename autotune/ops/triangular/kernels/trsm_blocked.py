"""The launches that solve with large triangles."""

from __future__ import annotations

import math
from pathlib import Path
from typing import Any

from autotune.kernels import blocked
from autotune.kernels.arguments import Pointer, ceil_div
from autotune.kernels.blocked import BLOCKED_ARGS, Tile, Tiles
from autotune.kernels.call import ABSENT, Call, View
from autotune.kernels.kernel import Build, Kernel
from autotune.kernels.plan import Card, Plan, PlanBuilder, Planner
from autotune.ops.triangular.kernels.substitution import Diagonal, Substitution, SubstitutionFor

_TRSM = Kernel("trsm_blocked", Path(__file__).with_name("trsm_blocked.cu"), BLOCKED_ARGS)
_TRSV = Kernel("trsv_blocked", Path(__file__).with_name("trsv_blocked.cu"), BLOCKED_ARGS)
TILES: Tiles = {
    4: {Tile(64, 16): 10, Tile(64, 32): 32, Tile(64, 64): math.inf},
    8: {Tile(64, 16): 1, Tile(64, 32): math.inf},
    16: {Tile(32, 16): 16, Tile(32, 32): math.inf},
}
# Wider numbers would not fit into a T4's shared memory.
_FOR_ONE_VECTOR: Tiles = {4: {Tile(64, 1): math.inf}, 8: {Tile(64, 1): math.inf}, 16: {}}


def builds(dtype: str, tiles: Tiles = TILES) -> list[Build]:
    return [*blocked.tile_builds(_TRSM, tiles, dtype), *blocked.tile_builds(_TRSV, _FOR_ONE_VECTOR, dtype)]


def with_triangle(
    builder: PlanBuilder,
    n: int,
    triangle: View,
    source: View,
    target: View,
    *,
    is_upper: bool,
    tiles: Tiles = TILES,
    **fields: Any,
) -> None:
    call, item = builder.call, builder.call.item_bytes
    if is_upper:
        triangle = triangle.upside_down(n, item).transposed().upside_down(n, item).transposed()
        source, target = source.upside_down(n, item), target.upside_down(n, item)
    # Without any, an op solves for the identity's columns.
    nrhs = fields.get("nrhs") or (call.nrhs if call.rhs.start else n)
    fields |= {"nrhs": nrhs, "vectors": nrhs * call.repeats}
    is_one_vector = fields["vectors"] == 1 and source != ABSENT and _FOR_ONE_VECTOR[item]
    kernel, tiles = (_TRSV, _FOR_ONE_VECTOR) if is_one_vector else (_TRSM, tiles)
    tile = blocked.tile_for(tiles[item], n, call.batch, fields["vectors"], builder.card)
    chains = call.batch * ceil_div(fields["vectors"], tile.width)
    config = tile.config(kernel, call.problem.dtype, chains * ceil_div(n, tile.height))
    counters = blocked.counters(builder, chains)
    blocked.launch(builder, config, triangle, source, target, counters=counters, n=n, **fields)


def with_both_triangles(
    builder: PlanBuilder, how: Substitution, factor: View, order: Pointer | None = None, tiles: Tiles = TILES
) -> None:
    """Into the call's first output. `order` permutes the rows of the right-hand sides."""
    call, n = builder.call, builder.call.problem.n
    source, first_output = call.rhs, Pointer(len(call.inputs))
    solution = call.solution if source.start else View.column_major(first_output, n, n)
    factor = factor.transposed(how.is_transposed).conjugated(how.is_conjugated)
    for diagonal, is_upper in ((how.forward, False), (how.backward, True)):
        if diagonal != Diagonal.SKIPPED:
            with_triangle(
                builder, n, factor.adjoint(is_upper and how.is_mirrored), source, solution, is_upper=is_upper,
                tiles=tiles, has_unit_diagonal=diagonal == Diagonal.ONES, order=order,
            )  # fmt: skip
            source, order = solution, None


def blocked_planner(substitution_for: SubstitutionFor, tiles: Tiles = TILES) -> Planner:
    def plan(call: Call, card: Card) -> Plan:
        builder = PlanBuilder(call, card)
        with_both_triangles(builder, substitution_for(call), call.matrices, tiles=tiles)
        return builder.plan()

    return Planner(plan, lambda dtype, n: builds(dtype, tiles))
