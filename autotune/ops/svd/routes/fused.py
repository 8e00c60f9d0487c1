"""How the SVD launches its kernels."""

from __future__ import annotations

from dataclasses import replace

from autotune.core.classes import rounded_up
from autotune.core.problem import Problem
from autotune.ops.common_routes import FUSED_THREAD
from autotune.ops.running.launches import PACK_BYTES, Card, Launch, Task, divided_up
from autotune.ops.svd import has_vectors, left_count, right_count

_MAX_ROTATING_CHUNKS = 4  # as in block_svd.cu
_PACKS_IN_THE_BANKS = 8


def svd(route: str, problem: Problem, card: Card) -> Launch:
    task = Task.upright(problem, max(left_count(problem), right_count(problem)) * has_vectors(problem))
    if route == FUSED_THREAD:
        return task.by_threads(problem.batch)
    size, packs = task.columns, task.packs_of(task.columns)
    # A small matrix is bound by the time of one rotation, and a large one by the number of threads.
    lanes = rounded_up(divided_up(packs, 2 if packs <= _PACKS_IN_THE_BANKS else _MAX_ROTATING_CHUNKS))
    # Where several groups share the banks, an odd pitch keeps them apart.
    pitch_bytes = (divided_up(packs, lanes) | (lanes < _PACKS_IN_THE_BANKS)) * lanes * PACK_BYTES
    team = task.team_for_columns(size, card, least_threads=lanes * (size // 2))
    team = replace(team, rotating_lanes=lanes, rotating_pitch=pitch_bytes // task.item_bytes)
    for_each_column, square = size * task.item_bytes, size * pitch_bytes
    regions = *[for_each_column] * 3, square, square * bool(task.count), task.vector_bytes(team)
    return task.by_blocks(card, team, regions, shared_columns=task.count)
