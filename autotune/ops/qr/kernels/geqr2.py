"""The launch that factors one panel of a tall or large matrix, and how it is spread over the card."""

from __future__ import annotations

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from autotune.errors import PastLimitError
from autotune.kernels import large
from autotune.kernels.arguments import Struct, ceil_div, round_up
from autotune.kernels.call import VECTOR_STRIDES
from autotune.kernels.kernel import ITEM_BYTES, PACK_BYTES, WARP, Build, Kernel
from autotune.kernels.plan import LaunchConfig, PlanBuilder

_ARGS = Struct(
    "PanelArgs",
    work="T*",  # at the panel's first entry on the diagonal
    tops="T*",  # at the same entry
    taus="T*",
    slots="void*",
    in_work=VECTOR_STRIDES,
    in_tops=VECTOR_STRIDES,
    taus_apart="i64",
    slots_apart="i64",  # from one set to the next
    batch="int",
    team="int",  # the blocks for one matrix
    rows="int",
    rows_a_block="int",
    columns="int",
    above="int",  # so many rows above the panel go to `tops` too
    first_tag="int",
)
_KERNEL = Kernel("geqr2", Path(__file__).with_name("geqr2.cu"), _ARGS, includes=(large.HEADERS,))
_LANES_IN_THE_BANKS = 8


@dataclass(frozen=True)
class Tuning:
    widest: int = 64
    threads: int = 256
    run: int = 4  # the rows that a thread loads together
    polled_bytes: int = 32  # and the sums
    # More blocks shorten each pass, and lengthen each exchange. A team has √(rows · this) of them.
    spread: float = 1.0

    def widths(self, dtype: str) -> list[int]:
        """Falling. A row has from one pack to a warp's worth."""
        pack = PACK_BYTES // ITEM_BYTES[dtype]
        return [lanes * pack for lanes in (32, 16, 8, 4, 2, 1) if lanes * pack <= self.widest]

    def storage_bytes(self, dtype: str, width: int) -> int:
        return (2 * self.threads // WARP + 4) * width * ITEM_BYTES[dtype]

    def build(self, dtype: str, width: int) -> Build:
        pitch, storage = _row_bytes(dtype, width) // ITEM_BYTES[dtype], self.storage_bytes(dtype, width)
        return _KERNEL.build(
            dtype, WIDTH=width, PITCH=pitch, THREADS=self.threads, STORAGE_BYTES=storage, RUN=self.run,
            AT_ONCE=max(4, self.polled_bytes // ITEM_BYTES[dtype]),
        )  # fmt: skip


def _row_bytes(dtype: str, width: int) -> int:
    """A wide row is padded, which keeps the rows in different banks while a panel is loaded."""
    size = width * ITEM_BYTES[dtype]
    return size + PACK_BYTES * (size >= _LANES_IN_THE_BANKS * PACK_BYTES)


class Panels:
    """Of one factorisation. They are as wide as the card's shared memory allows."""

    def __init__(self, builder: PlanBuilder, tuning: Tuning, rows: int, columns: int) -> None:
        self._builder, self._tuning, self._dtype = builder, tuning, builder.call.problem.dtype
        most = builder.card.multiprocessors
        fitting = [w for w in tuning.widths(self._dtype) if max(w, ceil_div(rows, most)) <= self._room(w)]
        if not fitting:
            raise PastLimitError("its columns do not fit into this card's shared memory")
        self.width = min((width for width in fitting if width >= columns), default=fitting[0])
        self._slots_apart, self._last_tag = (self._team(rows) + 1) * self.width, 0
        self._slots = builder.zeros(builder.call.batch * self._slots_apart * builder.call.item_bytes)

    def _room(self, width: int) -> int:
        """In rows, for one block."""
        free = self._builder.card.shared_bytes - self._tuning.storage_bytes(self._dtype, width)
        return free // _row_bytes(self._dtype, width)

    def _team(self, rows: int) -> int:
        share = self._builder.card.multiprocessors // int(self._builder.call.batch)
        wanted = min(share, round(math.sqrt(rows * self._tuning.spread)))
        return max(wanted, ceil_div(rows, self._room(self.width)))

    def launch(self, rows: int, columns: int, **fields: Any) -> None:
        builder, dtype, batch = self._builder, self._dtype, int(self._builder.call.batch)
        # The first block has all the rows of the diagonal.
        rows_a_block = max(self.width, ceil_div(rows, self._team(rows)))
        whole_run = (
            self._tuning.run * self._tuning.threads * PACK_BYTES // (self.width * builder.call.item_bytes)
        )
        rows_a_block = min(round_up(rows_a_block, whole_run), self._room(self.width), max(rows, self.width))
        team = ceil_div(rows, rows_a_block)
        teams = batch if team == 1 else min(batch, builder.card.multiprocessors // team)
        shared = self._tuning.storage_bytes(dtype, self.width) + rows_a_block * _row_bytes(dtype, self.width)
        build = self._tuning.build(dtype, self.width)
        builder.launch(
            LaunchConfig(build, teams * team, self._tuning.threads, shared, is_cooperative=team > 1),
            slots=self._slots, slots_apart=self._slots_apart, first_tag=self._last_tag, batch=batch,
            team=team, rows=rows, rows_a_block=rows_a_block, columns=columns, **fields,
        )  # fmt: skip
        self._last_tag += 2 * columns
