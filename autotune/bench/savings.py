"""What a traced program would save: its problems are timed on this machine, with the tables off and on."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import closing

from autotune.bench.manager import Team
from autotune.bench.shapes import SINGLE
from autotune.plan.plan import Plan, fits_in_limit
from autotune.runtime.selection import Selection
from autotune.runtime.tally import Line
from autotune.runtime.traced import Traced


def measure(
    calls: Sequence[Traced], selection: Selection, announce: Callable[[str], None]
) -> dict[Line, float]:
    """In seconds, for the calls that a table could take. It is negative where passing them on costs time."""
    saved_s: dict[Line, float] = {}
    for device in {candidate.device for candidate in selection.candidates}:
        own = [c for c in calls if c.line.problem and c.line.device == device and fits_in_limit(c.problem)]
        if not own:
            continue
        announce("Timing the longest of them with the tables off and on.")
        with closing(Team()) as team:
            team.ask("open", Plan(device=device), selection)
            for each in own:
                times = team.ask("measure", each.problem, (SINGLE,))["times_us"][SINGLE]
                # The program cannot save more than it spent, whatever made its calls quicker than ours.
                seconds = min(each.calls * times["stock"] / 1e6, each.seconds)
                saved_s[each.line] = seconds * (1 - times["enabled"] / times["stock"])
    return saved_s
