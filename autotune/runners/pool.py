"""Like cards that share one plan. A shape stays on one card, and a lost card's jobs go to the others."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, replace

from autotune.core.measurements import Cell
from autotune.core.problem import Problem
from autotune.errors import SweepError
from autotune.plan.job import Job
from autotune.runners.runner import Runner, RunnerLostError

_MAX_QUEUED = 3  # for one card; a longer queue would run on past its stage


@dataclass(frozen=True)
class _Order:
    job: Job
    deadline: float
    at_most_s: float


class RunnerPool:
    """Its clock goes on from where an earlier attempt stopped. `deliver` is called in the caller's thread."""

    def __init__(
        self,
        runners: Mapping[str, Runner],
        deliver: Callable[[list[Cell]], None],
        warn: Callable[[str], None],
        earlier: Sequence[Cell] = (),
        spent_s: float = 0.0,
    ) -> None:
        self._runners, self._deliver, self._warn = dict(runners), deliver, warn
        self.first = next(iter(runners.values()))
        self._ahead_s = max(0.0, spent_s - self.first.elapsed())
        self._card_of: dict[Problem, str] = {cell.problem: cell.card for cell in earlier}
        self._threads = {card: ThreadPoolExecutor(1) for card in runners} if len(runners) > 1 else {}
        self._running: dict[Future[list[Cell]], tuple[str, _Order]] = {}

    def elapsed(self) -> float:
        return self.first.elapsed() + self._ahead_s

    def submit(self, job: Job, deadline: float, at_most_s: float = math.inf) -> None:
        """Returns when a card is free for the next job."""
        self._start(_Order(job, deadline, at_most_s))
        while self._running and (
            len(loads := self._loads()) >= len(self._runners) or max(loads.values()) >= _MAX_QUEUED
        ):
            self._collect()

    def settle(self) -> None:
        while self._running:
            self._collect()

    def end_processes(self) -> None:
        self.settle()
        for runner in self._runners.values():
            runner.end_process()

    def close(self) -> None:
        for thread in self._threads.values():
            thread.shutdown(wait=False, cancel_futures=True)

    def _loads(self) -> Counter[str]:
        return Counter(card for card, _ in self._running.values())

    def _start(self, order: _Order) -> None:
        problem = order.job.problem
        if self._card_of.get(problem) not in self._runners:
            self._card_of[problem] = min(self._runners, key=self._loads().__getitem__)
        card = self._card_of[problem]
        runner = self._runners[card]

        def run() -> list[Cell]:
            return runner.run(
                order.job, min(order.deadline - self._ahead_s, runner.elapsed() + order.at_most_s)
            )

        if self._threads:
            self._running[self._threads[card].submit(run)] = card, order
        else:
            self._finish(card, order, run)

    def _collect(self) -> None:
        done = wait(self._running, return_when=FIRST_COMPLETED).done
        for future in [future for future in self._running if future in done]:
            self._finish(*self._running.pop(future), future.result)

    def _finish(self, card: str, order: _Order, result: Callable[[], list[Cell]]) -> None:
        try:
            cells = result()
        except RunnerLostError as lost:
            was_here = self._runners.pop(card, None)
            if self.elapsed() >= order.deadline:
                return
            if not self._runners:
                raise SweepError(
                    f"Lost {card or 'the device'}, and there is no other like it: {lost}.",
                    "What was timed is kept. Run the same command again, with its --out, to resume.",
                ) from None
            if was_here:
                self._warn(f"Lost {card}: {lost}. The others take over its work.")
            self._start(order)
            return
        at_s = round(self.elapsed(), 2)
        self._deliver([replace(cell, at_s=at_s, card=card) for cell in cells])
