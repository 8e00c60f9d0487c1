"""What a traced program would save: its problems are timed on this machine, with the tables off and on."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace

from autotune.bench.manager import Team
from autotune.bench.shapes import SINGLE
from autotune.errors import AutotuneError
from autotune.plan.plan import Plan, fits_in_limit
from autotune.runtime.selection import Selection
from autotune.runtime.tally import Line
from autotune.runtime.traced import Traced

MAX_TIMED = 20  # kinds of call


def _on_device(calls: Sequence[Traced], device: str, selection: Selection) -> Iterator[tuple[Line, float]]:
    with closing(Team()) as team:
        team.ask("open", Plan(device=device), selection)
        for each in calls:
            times = team.ask("measure", each.problem, (SINGLE,))["times_us"][SINGLE]
            # The program cannot save more than it spent, whatever made its calls quicker than ours.
            seconds = min(each.calls * times["stock"] / 1e6, each.seconds)
            yield each.line, seconds * (1 - times["enabled"] / times["stock"])


def measure(
    calls: Sequence[Traced], selection: Selection, announce: Callable[[str], None]
) -> dict[Line, float]:
    """In seconds, for the calls that a table could take with any signs. Passing one on saves less than 0."""
    saved_s: dict[Line, float] = {}
    for device in {candidate.device for candidate in selection.candidates}:
        own = [c for c in calls if c.line.problem and c.line.device == device and fits_in_limit(c.problem)]
        if not own:
            continue
        announce("Timing the longest of them with the tables off and on.")
        try:
            saved_s.update(_on_device(own, device, replace(selection, any_signs=True)))
        except AutotuneError as error:
            announce(f"Note: the savings could not be timed. {error}")
    return saved_s
