"""How `eigh` launches its kernels."""

from __future__ import annotations

from autotune.core.problem import Problem
from autotune.ops.common_routes import FUSED_THREAD
from autotune.ops.eigh import UPLO, has_vectors
from autotune.ops.running.launches import WARP, Card, Launch, Task, Team, divided_up

_MAX_THREADS = 1024


def crossings_for_a_thread(problem: Problem, card: Card) -> int:
    return 1 if problem.batch <= 4 * card.multiprocessors else 2


def eigh(route: str, problem: Problem, card: Card) -> Launch:
    n = problem.n
    task = Task(problem, n, n, problem.get(UPLO) == "U", n * has_vectors(problem))
    if route == FUSED_THREAD:
        return task.by_threads(problem.batch)
    pairs = divided_up(n, 2)
    turns = max(crossings_for_a_thread(problem, card), divided_up(pairs, _MAX_THREADS // pairs))
    team = Team(divided_up(pairs * divided_up(pairs, turns), WARP) * WARP, rotating_pitch=2 * pairs)
    for_each_index = 2 * pairs * task.item_bytes
    square = 2 * pairs * for_each_index
    return task.by_blocks(card, team, (*[for_each_index] * 3, square, square * bool(task.count)))
