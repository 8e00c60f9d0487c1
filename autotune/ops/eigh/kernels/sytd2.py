"""How the reduction to tridiagonal form is spread over a card."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from autotune.errors import PastLimitError
from autotune.kernels.arguments import ceil_div, round_up
from autotune.kernels.kernel import ITEM_BYTES, WARP, Build
from autotune.kernels.plan import LaunchConfig, PlanBuilder
from autotune.ops.eigh.kernels.tridiagonal import kernel

_KERNEL = kernel("sytd2")
_MAX_WARPS = 16
_STORAGE_ITEMS = 2 * _MAX_WARPS + 4
# Rows that are not in shared memory must come from the L2 cache, which grows with the card too.
_MOST_SPILLED_SHARE = 0.65


@dataclass(frozen=True)
class Tuning:
    rows_a_block: int = 8  # or more, once the card is full
    warps: int = 8  # past so many, a thread gets more columns, up to four

    def columns(self, n: int) -> int:
        """For each thread."""
        most = {1: self.warps, 2: self.warps, 4: _MAX_WARPS, 8: _MAX_WARPS}
        return next(columns for columns, warps in most.items() if n <= columns * warps * WARP)

    def build(self, dtype: str, n: int, *, spills: bool) -> Build:
        storage = _STORAGE_ITEMS * ITEM_BYTES[dtype]
        return _KERNEL.build(
            dtype, COLUMNS=self.columns(n), MAX_WARPS=_MAX_WARPS, SPILLS=spills, STORAGE_BYTES=storage
        )


def launch(builder: PlanBuilder, tuning: Tuning, **fields: Any) -> None:
    card, item, n, batch = (
        builder.card,
        builder.call.item_bytes,
        builder.call.problem.n,
        int(builder.call.batch),
    )
    threads = round_up(ceil_div(n, tuning.columns(n)), WARP)
    pitch = threads * tuning.columns(n)

    def beside_rows(rows: int) -> int:
        return (_STORAGE_ITEMS + round_up(rows, 2) * (_MAX_WARPS + 2)) * item

    # Matrices run side by side as far as they fit with at most a quarter of their rows outside.
    room = (card.shared_bytes - beside_rows(0)) // ((pitch + _MAX_WARPS + 2) * item)
    least_team = min(ceil_div(n, room + room // 3), card.multiprocessors)
    teams = ceil_div(batch, ceil_div(batch, card.multiprocessors // least_team))
    team = max(least_team, min(card.multiprocessors // teams, ceil_div(n, tuning.rows_a_block)))
    rows = ceil_div(n, team)
    team = ceil_div(n, rows)
    spilled = max(0, rows - (card.shared_bytes - beside_rows(rows)) // (pitch * item))
    if spilled > _MOST_SPILLED_SHARE * rows:
        raise PastLimitError("too little of the matrix fits into this card's shared memory")
    grid = batch if team == 1 and not spilled else teams * team
    build = tuning.build(builder.call.problem.dtype, n, spills=spilled > 0)
    builder.launch(
        LaunchConfig(build, grid, threads, beside_rows(rows) + (rows - spilled) * pitch * item, team > 1),
        team=team, row_capacity=round_up(rows, 2), spilled_rows=spilled,
        spilled=builder.workspace(grid * spilled * pitch) if spilled else None,
        slots=builder.zeros(batch * 2 * pitch * item), **fields,
    )  # fmt: skip
