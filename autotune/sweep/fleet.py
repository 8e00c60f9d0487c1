"""Runners sorted by kind of machine. Like ones share a plan, and each kind has a run of its own."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from autotune.core.measurements import Machine, Measurements
from autotune.core.workload import WorkloadItem
from autotune.errors import AutotuneError, SweepError
from autotune.plan.plan import Plan
from autotune.runners.runner import Runner, RunnerLostError
from autotune.storage import run_folder
from autotune.sweep import recording, resuming
from autotune.sweep.planner import Planner
from autotune.sweep.progress import Progress
from autotune.sweep.schedule import Schedule

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


def _side_by_side(work: Callable[[_Item], _Result], items: Iterable[_Item]) -> list[_Result]:
    """All run to their end, even if one raises."""
    items = list(items)
    if len(items) <= 1:
        return list(map(work, items))
    threads = ThreadPoolExecutor(len(items))
    futures = [threads.submit(work, item) for item in items]
    threads.shutdown(wait=False)  # after Ctrl-C they end when their runners are closed
    for future in futures:
        future.exception()
    return [future.result() for future in futures]


class Fleet:
    def __init__(
        self,
        plan: Plan,
        runners: Mapping[str, Runner],
        announce: Callable[[str], None],
        warn: Callable[[str], None],
    ) -> None:
        self._plan, self._runners, self._announce, self._warn = plan, dict(runners), announce, warn
        self._folders: dict[Path, list[str]] = {}
        self._last_error: AutotuneError = SweepError("There is no machine to time.")

    def _ask(self, card: str, request: Callable[[Runner, float], Machine]) -> Machine | None:
        """A card that fails is left out, if it is not the only one."""
        try:
            return request(self._runners[card], self._plan.timing_ends_s(0))
        except (AutotuneError, RunnerLostError) as error:
            lost = SweepError(f"Lost {card or 'the device'}: {error}.", "Run the command again.")
            self._last_error = error if isinstance(error, AutotuneError) else lost
            self._runners.pop(card).close()
            if self._runners:
                self._warn(f"{card} is left out. {error}")
            return None

    def settle_in(self, folder: Path, earlier: Mapping[Path, Measurements]) -> None:
        """Give each kind its folder. Refuses to resume a run whose kind is not here."""
        self._announce(recording.SURVEYING)
        cards = list(self._runners)
        answers = _side_by_side(lambda card: self._ask(card, lambda r, deadline: r.identify(deadline)), cards)
        machines = {card: machine for card, machine in zip(cards, answers, strict=True) if machine}
        if not machines:
            raise self._last_error
        for path, run in earlier.items():
            resuming.check_machine(path, run.machines[0], machines.values())
        paths = {run.machines[0].id: path for path, run in earlier.items()}
        has_kinds = folder not in earlier and (bool(earlier) or len({m.id for m in machines.values()}) > 1)
        for card, machine in machines.items():
            if folder in earlier and machine.id not in paths:
                self._warn(
                    f"{card} ({machine.name}) is left out: the sweep that resumes was for another kind."
                )
                self._runners.pop(card).close()
                continue
            path = paths.get(machine.id) or (run_folder.for_machine(folder, machine) if has_kinds else folder)
            self._folders.setdefault(path, []).append(card)

    def _survey(self, cards: Sequence[str]) -> Machine:
        """Once on each host, which also fills its cache of builds. A route must work on all of them."""
        hosts = defaultdict(list)
        for card in cards:
            hosts[self._runners[card].host].append(card)

        def survey(own: list[str]) -> Machine | None:
            return next(
                filter(None, (self._ask(c, lambda r, deadline: r.survey(deadline)) for c in own)), None
            )

        found = [machine for machine in _side_by_side(survey, hosts.values()) if machine]
        if not found:
            raise self._last_error
        return replace(
            found[0],
            unavailable={route: why for machine in found for route, why in machine.unavailable.items()},
            notes=tuple(dict.fromkeys(note for machine in found for note in machine.notes)),
            faults=tuple({(c.problem, c.route): c for machine in found for c in machine.faults}.values()),
        )

    def record(
        self, command: str, workload: Sequence[WorkloadItem], earlier: Mapping[Path, Measurements]
    ) -> dict[Path, Measurements]:
        """Each kind's whole run, by its folder."""
        machine_kinds = len(self._folders)
        # The joint fit has every kind's cells, and fits each again.
        fits = 1 if machine_kinds == 1 else 3 * machine_kinds

        def sweep(folder: Path) -> Measurements:
            machine, before = self._survey(self._folders[folder]), earlier.get(folder)
            if before:
                machine = resuming.machine_to_go_on_with(before.machines[0], machine)
                self._warn(f"Resuming the sweep in {folder}, which has {len(before.cells):,} cells.")
            for note in machine.notes:
                self._warn(note)
            runners = {card: self._runners[card] for card in self._folders[folder] if card in self._runners}
            for runner in runners.values():
                runner.adopt(machine)
            header = recording.header(self._plan, machine, command, workload)
            progress = Progress(folder / run_folder.MEASUREMENTS, header, before.cells if before else None)

            def announce(stage: str) -> None:
                self._announce(f"{machine.name}: {stage}" if machine_kinds > 1 else stage)

            schedule = Schedule(self._plan, runners, machine, progress, self._warn, fits)
            Planner(schedule, announce, workload).run()
            return progress.run

        folders = sorted(self._folders)
        return dict(zip(folders, _side_by_side(sweep, folders), strict=True))
