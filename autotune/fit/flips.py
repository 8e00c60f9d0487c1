"""The shapes at which the state is confirmed to change the winner."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

from autotune.fit.contest import Contest
from autotune.problem import FAST, SLOW
from autotune.timings import CLEAR, Shape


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


def confirmed_flips(contest: Contest, shapes: Sequence[Shape]) -> list[Flip]:
    """A flip needs two rounds that show it. In a file with one timing a shape, a neighbour is the repeat."""
    winners = [shape.flip(contest.routes) for shape in shapes]
    confirmed = {i for i, pair in enumerate(winners) if pair and shapes[i].rounds_that_flip(pair) >= 2}
    lines = defaultdict(list)
    for index, shape in enumerate(shapes):
        if shape.machine in contest.imported and len(shape.rounds) == 1:
            lines[shape.machine, "n", shape.problem.n].append(index)
            lines[shape.machine, "batch", shape.problem.batch].append(index)
    for line in lines.values():
        for one, other in pairwise(sorted(line, key=lambda index: shapes[index].problem)):
            if winners[one] and winners[one] == winners[other]:
                confirmed |= {one, other}
    return [Flip(shapes[index], *pair) for index, pair in enumerate(winners) if pair and index in confirmed]
