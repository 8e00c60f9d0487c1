"""How `eigh` launches its kernels."""

from __future__ import annotations

from autotune.core.problem import Problem
from autotune.ops.common_routes import FUSED_THREAD
from autotune.ops.eigh import UPLO, has_vectors
from autotune.ops.running.launches import WARP, Card, Launch, Task, Team, divided_up

_MAX_THREADS = 768  # more would wait longer at the barriers than they save


def eigh(route: str, problem: Problem, card: Card) -> Launch:
    n = problem.n
    task = Task(problem, n, n, problem.get(UPLO) == "U", n * has_vectors(problem))
    if route == FUSED_THREAD:
        return task.by_threads(problem.batch)
    pairs = divided_up(n, 2)
    turns = divided_up(pairs, _MAX_THREADS // pairs)
    team = Team(divided_up(pairs * divided_up(pairs, turns), WARP) * WARP, rotating_pitch=2 * pairs)
    for_each_index = 2 * pairs * task.item_bytes
    square = 2 * pairs * for_each_index
    return task.by_blocks(card, team, (*[for_each_index] * 3, square, square * bool(task.count)))
