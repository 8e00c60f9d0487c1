"""What one rule for several machines costs each of them, and where they disagree."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

from autotune.analysis import scoring
from autotune.analysis.scoring import Outcome
from autotune.analysis.timings import Shape, winner
from autotune.core.measurements import Measurements
from autotune.core.problem import Problem
from autotune.fit import baselines
from autotune.fit.entries import Fitted, fit_task

DISAGREE = 1.10


@dataclass(frozen=True)
class Cost:
    """One machine's regrets, on its held-out shapes where it has any."""

    machine: str
    shapes: int
    joint: float
    own: float
    held_out: bool


@dataclass(frozen=True)
class Disagreement:
    problem: Problem
    state: str
    machine: str
    route: str
    other_machine: str
    other_route: str
    regret: float  # of the other machine's winner on this one


def _regret(outcomes: Sequence[Outcome], problems: set[Problem]) -> float:
    return float(scoring.summarise([o for o in outcomes if o.shape.problem in problems]).get("regret", 1.0))


def costs(joint: Fitted, run: Measurements) -> list[Cost]:
    task = joint.task
    machines = sorted({shape.machine for shape in task.training})
    found = []
    for machine in machines if len(machines) > 1 else []:
        training = tuple(shape for shape in task.training if shape.machine == machine)
        held_out = tuple(shape for shape in task.held_out if shape.machine == machine)
        own = fit_task(replace(task, training=training, held_out=held_out), run)
        unseen = own.method is not None and own.method == joint.method
        ours, theirs = (
            fitted.held_out[baselines.THIS_TABLE] if unseen else fitted.everywhere for fitted in (joint, own)
        )
        ours = [outcome for outcome in ours if outcome.shape.machine == machine]
        problems = {outcome.shape.problem for outcome in theirs}
        found.append(Cost(machine, len(problems), _regret(ours, problems), _regret(theirs, problems), unseen))
    return found


def disagreements(joint: Fitted) -> tuple[int, list[Disagreement]]:
    """How many shapes several machines timed, and the worst clash on each where it is a large one."""
    routes = joint.task.routes
    by_problem: dict[Problem, list[Shape]] = defaultdict(list)
    for shape in joint.task.shapes:
        by_problem[shape.problem].append(shape)
    shared = {problem: shapes for problem, shapes in by_problem.items() if len(shapes) > 1}
    found = []
    for problem, shapes in shared.items():
        clashes = []
        for state in shapes[0].times:
            timed = [(shape.machine, times) for shape in shapes if (times := shape.among(state, routes))]
            won_on = {winner(times): machine for machine, times in timed}
            clashes += [
                Disagreement(problem, state, machine, best, elsewhere, other, times[other] / times[best])
                for machine, times in timed
                for best in [winner(times)]
                for other, elsewhere in won_on.items()
                if other in times
            ]
        worst = max(clashes, key=lambda clash: clash.regret, default=None)
        if worst and worst.regret >= DISAGREE:
            found.append(worst)
    return len(shared), sorted(found, key=lambda clash: -clash.regret)
