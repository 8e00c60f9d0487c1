"""The shapes at which the state is confirmed to change the winner."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

from autotune.analysis.scoring import percentile
from autotune.analysis.timings import CLEAR, Shape
from autotune.core.axes import SAME_AS_N
from autotune.core.names import FAST, SLOW
from autotune.fit.tasks import FitTask


@dataclass(frozen=True)
class Flip:
    shape: Shape
    in_fast: str
    in_slow: str

    def is_followed(self, fast_choice: str, slow_choice: str) -> bool:
        """Whether these choices are each nearly as good as that state's winner."""
        times = self.shape.times
        return all(
            choice in times[state] and times[state][choice] < CLEAR * times[state][best]
            for state, choice, best in ((FAST, fast_choice, self.in_fast), (SLOW, slow_choice, self.in_slow))
        )


def _chance_slowdowns(task: FitTask, shapes: Sequence[Shape]) -> dict[str, float]:
    """For each machine, how much slower noise alone can make a route seem in the slow state.

    That state never speeds a route up, so the speed-ups that were seen are a sample of the noise.
    """
    speed_ups = defaultdict(list)
    for shape in shapes:
        for times in shape.rounds:
            for route in task.routes:
                fast, slow = (times.get(state, {}).get(route) for state in (FAST, SLOW))
                if fast and slow and slow < fast:
                    speed_ups[shape.machine].append(fast / slow)
    return {machine: percentile(ratios, 0.9) for machine, ratios in speed_ups.items()}


def confirmed_flips(task: FitTask, shapes: Sequence[Shape]) -> list[Flip]:
    """A flip needs two rounds that show it. In a file with one timing a shape, a neighbour is the repeat."""
    chance = _chance_slowdowns(task, shapes)
    winners = [shape.flip(task.routes) for shape in shapes]
    shown = [
        shape.rounds_that_flip(pair, chance.get(shape.machine, 1.0)) if pair else 0
        for shape, pair in zip(shapes, winners, strict=True)
    ]
    confirmed = {index for index, rounds in enumerate(shown) if rounds >= 2}
    lines = defaultdict(list)
    for index, shape in enumerate(shapes):
        if shape.machine in task.imported and len(shape.rounds) == 1:
            problem = shape.problem
            following_n = {
                size: SAME_AS_N for size, value in problem.other_sizes.items() if value == problem.n
            }
            variant = problem.with_values(following_n).others
            lines[shape.machine, "n", shape.problem.n, variant].append(index)
            lines[shape.machine, "batch", shape.problem.batch, variant].append(index)
    for line in lines.values():
        for one, other in pairwise(sorted(line, key=lambda index: shapes[index].problem)):
            if shown[one] and shown[other] and winners[one] == winners[other]:
                confirmed |= {one, other}
    return [Flip(shapes[index], *pair) for index, pair in enumerate(winners) if pair and index in confirmed]
