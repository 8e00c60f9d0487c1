"""What the planner asks of whatever does the timing."""

from __future__ import annotations

from collections.abc import Collection
from typing import Protocol

from autotune.core.measurements import Cell, Machine
from autotune.core.problem import Problem
from autotune.plan.job import Job


class RunnerLostError(Exception):
    """The card or its machine is gone, and will do no more jobs."""


class RunnerClosedError(Exception):
    """Another thread has closed the runner, as after Ctrl-C. It only ends the thread that gets it."""


class Runner(Protocol):
    host: str  # runners on one host share a survey, and its cache of builds

    def elapsed(self) -> float:
        """Seconds of the budget that are spent."""

    def identify(self, deadline: float) -> Machine:
        """Only the fingerprint."""

    def adopt(self, machine: Machine) -> None:
        """Go by an earlier survey of this kind of machine."""

    def survey(self, deadline: float) -> Machine:
        """Describe the machine, and find which routes work there and what they run."""

    def run(self, job: Job, deadline: float) -> list[Cell]:
        """No cells if the job could not be done by the deadline. A new history gets a new process."""

    def recorded(self, use: str) -> Collection[Problem] | None:
        """The only problems that can be timed for this use, or None if any can."""

    def end_process(self) -> None:
        """The next job gets a new process, whatever its history."""

    def close(self) -> None: ...
