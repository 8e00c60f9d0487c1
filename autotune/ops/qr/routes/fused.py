"""How the QR ops launch their kernels."""

from __future__ import annotations

from autotune.core.axes import NRHS, M
from autotune.core.problem import Problem
from autotune.ops.common_routes import FUSED_THREAD
from autotune.ops.qr import basis_size, has_basis
from autotune.ops.running.launches import MAX_THREADS, PACK_BYTES, Card, Launch, Task


def qr(route: str, problem: Problem, card: Card) -> Launch:
    task = Task(problem, M.code(problem), problem.n, False, basis_size(problem) * has_basis(problem))
    if route == FUSED_THREAD:
        return task.by_threads(problem.batch)
    columns = max(task.columns, task.count)
    team = task.team_for_columns(columns, card)
    regions = min(task.rows, task.columns) * task.item_bytes, task.vector_bytes(team)
    return task.by_blocks(card, team, regions, shared_columns=columns)


def lstsq(route: str, problem: Problem, card: Card) -> Launch:
    task = Task.upright(problem, NRHS.code(problem))
    if route == FUSED_THREAD:
        return task.by_threads(problem.batch * task.count)
    team = task.team_for_columns(max(task.columns, min(task.count, MAX_THREADS)), card)
    for_each_column, triangle = (
        task.columns * task.item_bytes,
        task.columns * task.packs_of(task.columns) * PACK_BYTES,
    )
    regions = for_each_column, for_each_column, triangle, task.vector_bytes(team)
    return task.by_blocks(card, team, regions, shared_columns=task.count)
