"""What a program's calls would save, from timings with the tables off and on."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace

from autotune.analysis.timings import CLEAR
from autotune.bench.manager import Team
from autotune.bench.shapes import SINGLE
from autotune.core.names import STOCK
from autotune.core.problem import Problem
from autotune.errors import AutotuneError
from autotune.plan.plan import Plan, fits_in_limit
from autotune.runtime.selection import Selection
from autotune.runtime.traced import Traced

MAX_TIMED = 20  # kinds of call, or lines of a program
LEAST_SAVING_S = 0.001  # less would be printed as zero


@dataclass(frozen=True)
class Timing:
    route: str
    stock_s: float
    enabled_s: float

    @property
    def saved_s(self) -> float:
        """In one call. Stock beside itself, or a difference of a few percent, is noise."""
        is_clear = self.route != STOCK and self.stock_s > CLEAR * self.enabled_s
        return (self.stock_s - self.enabled_s) * is_clear


TimingOf = Callable[[Problem, str], Timing | None]  # also from a device. None where there is none


@contextmanager
def on_this_machine(selection: Selection, announce: Callable[[str], None]) -> Iterator[TimingOf]:
    """With any signs. A device's worker starts when it is first needed, and not again if it fails."""
    teams: dict[str, Team | None] = {}
    devices = {candidate.device for candidate in selection.candidates}

    def timing_of(problem: Problem, device: str) -> Timing | None:
        if device not in devices or not fits_in_limit(problem):
            return None
        try:
            if device not in teams:
                announce("Timing the longest of them with the tables off and on.")
                teams[device] = started = stack.enter_context(closing(Team()))
                started.ask("open", Plan(device=device), replace(selection, any_signs=True))
            row = (team := teams[device]) and team.ask("measure", problem, (SINGLE,))
        except AutotuneError as error:
            announce(f"Note: the savings could not be timed. {error}")
            row = teams[device] = None
        if not row:
            return None
        times = row["times_us"][SINGLE]
        return Timing(row["route"], times["stock"] / 1e6, times["enabled"] / 1e6)

    with ExitStack() as stack:
        yield timing_of


def saved_by(each: Traced, timing: Timing) -> float:
    """In seconds. The program cannot save more than it spent, whatever made its calls quicker than ours."""
    return min(each.calls, each.seconds / timing.stock_s) * timing.saved_s


def measure(calls: Sequence[Traced], selection: Selection, announce: Callable[[str], None]) -> list[float]:
    """The seconds that are saved in each of these kinds of call that could be timed."""
    with on_this_machine(selection, announce) as timing_of:
        timings = ((each, timing_of(each.problem, each.line.device)) for each in calls)
        return [saved_by(each, timing) for each, timing in timings if timing]
