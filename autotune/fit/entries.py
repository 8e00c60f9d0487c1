"""One task, from its search to its table entry and the evidence for it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import joblib

from autotune.analysis import libraries, scoring
from autotune.analysis.scoring import Outcome, Policy
from autotune.analysis.timings import Shape
from autotune.core.boxes import Box
from autotune.core.measurements import Measurements, Trace
from autotune.core.names import DISPATCH
from autotune.core.table import Entry, Range, Rule, in_the_worse_state
from autotune.fit import baselines, dataset, parallel, search, workload
from autotune.fit.classifier import STATE_CODES
from autotune.fit.tasks import FitTask

OUTER_FOLDS = {"full": 5, "small": 3}
MIN_HELD_OUT = 20  # fewer shapes timed for scoring say less than cross-validation does
MIN_TO_FOLD = 10
_MANY_TASKS = 5
SCORING_SHAPES = "random shapes that were timed only for scoring"
NESTED_FOLDS = "nested cross-validation over whole shapes"


_Split = tuple[search.Tuned, Sequence[Shape], Sequence[Shape]]  # a fit, the shapes that it saw, and others


@dataclass(frozen=True)
class Step:
    """The figures of the best table with some number of rules, each in the worse state."""

    fitted_regret: float | None
    regret: float | None  # held out, like the gain
    gain: float | None


@dataclass(frozen=True)
class Fitted:
    task: FitTask
    entry: Entry
    tuned: search.Tuned
    thresholds: Sequence[baselines.Threshold]  # the best single one, for each split of the shapes
    method: str | None  # how the held-out shapes were kept from the search; None if there are too few
    held_out: Mapping[str, Sequence[Outcome]]  # for this table and each rival
    everywhere: Sequence[Outcome]
    curve: Sequence[Step] = ()  # for 0, 1, 2 rules and so on


def _policies(task: FitTask, tuned: search.Tuned) -> dict[str, Policy]:
    entry = entry_of(task, tuned)
    return {
        baselines.THIS_TABLE: scoring.follow(entry),
        baselines.BLIND: scoring.follow(entry, blind=True),
        **{
            baselines.blind_to(axis): scoring.follow(entry_of(task, replace(tuned, model=model)))
            for axis, model in tuned.blind_to.items()
        },
    }


def _splits(
    task: FitTask, tuned: search.Tuned, run: Measurements, jobs: int
) -> tuple[str | None, list[_Split]]:
    training = task.training
    count = OUTER_FOLDS[run.search]
    if len(task.held_out) >= MIN_HELD_OUT:
        return SCORING_SHAPES, [(tuned, training, task.held_out)]
    if len({shape.problem for shape in training}) >= MIN_TO_FOLD:
        folds = dataset.folds_of([shape.problem.shape for shape in training], count, run.seed + 1)
        seen = [[s for s, own in zip(training, folds, strict=True) if own != fold] for fold in range(count)]
        unseen = [[s for s, own in zip(training, folds, strict=True) if own == fold] for fold in range(count)]
        models = parallel.pool(jobs)(
            joblib.delayed(search.tune)(task, shapes, run.search, run.seed) for shapes in seen
        )
        return NESTED_FOLDS, list(zip(models, seen, unseen, strict=True))
    return None, []


def _held_out(
    task: FitTask, splits: Sequence[_Split]
) -> tuple[dict[str, list[Outcome]], list[baselines.Threshold]]:
    outcomes: dict[str, list[Outcome]] = defaultdict(list)
    thresholds = [baselines.best_threshold(task, seen_shapes) for _, seen_shapes, _ in splits]
    for (fitted, _, shapes), threshold in zip(splits, thresholds, strict=True):
        policies = _policies(task, fitted) | baselines.policies(task, threshold)
        for name, choose in policies.items():
            outcomes[name] += scoring.judge(choose, shapes, task.routes, task.baseline)
    return dict(outcomes), thresholds


def _curve(task: FitTask, tuned: search.Tuned, splits: Sequence[_Split]) -> list[Step]:
    def judged(own: search.Tuned, rules: int, shapes: Sequence[Shape]) -> list[Outcome]:
        model = own.ladder[min(rules, len(own.ladder) - 1)] if own.ladder else own.model
        policy = scoring.follow(entry_of(task, replace(own, model=model)))
        return scoring.judge(policy, shapes, task.routes, task.baseline)

    steps = []
    for rules in range(len(tuned.ladder)):
        seen = scoring.by_state(judged(tuned, rules, task.training))
        unseen = scoring.by_state([o for own, _, shapes in splits for o in judged(own, rules, shapes)])
        figures = (seen, "regret"), (unseen, "regret"), (unseen, "gain")
        steps.append(Step(*(in_the_worse_state(*each) for each in figures)))
    return steps


def entry_of(task: FitTask, tuned: search.Tuned, traces: Sequence[Trace] = ()) -> Entry:
    traced = {
        route: libraries.traces_of(traces, task.op, task.dtype, route) for route in tuned.model.classes_
    }

    def rule(box: Box, route: str) -> Rule:
        return Rule(box & task.limits.get(route, Box()), route, libraries.within(traced[route], box))

    return Entry(
        op=task.op,
        dtype=task.dtype,
        routes=task.routes,
        baseline=task.baseline,
        range=Range.of(shape.problem for shape in task.training),
        rules={state: tuple(rule(*pair) for pair in tuned.rules(task, state)) for state in STATE_CODES},
        otherwise=task.otherwise,
        otherwise_runs=tuple(
            Rule(box, task.otherwise, names) for box, names in libraries.regions(traced[task.otherwise])
        ),
    )


def fit_task(task: FitTask, run: Measurements, jobs: int | None = None) -> Fitted:
    jobs = jobs or search.jobs_for(task.training, run.search)
    tuned = search.tune(task, task.training, run.search, run.seed, jobs)
    entry = entry_of(task, tuned, [trace for machine in run.machines for trace in machine.traces])
    if run.workload and task.kind == DISPATCH:
        entry = workload.serving(entry, task, run)
    method, splits = _splits(task, tuned, run, jobs)
    held_out, thresholds = _held_out(task, splits)
    everywhere = scoring.judge(scoring.follow(entry), task.shapes, task.routes, task.baseline)
    evidence = {
        "baseline_is_stock": task.baseline_is_stock,
        "held_out_method": method,
        "held_out": scoring.by_state(held_out.get(baselines.THIS_TABLE, [])),
        "held_out_without_state": scoring.by_state(held_out.get(baselines.BLIND, [])),
        "all_shapes": scoring.by_state(everywhere),
        "confirmed_flips": len(tuned.flips),
        "flips_not_followed": len(tuned.unfollowed),
    }
    entry, curve = replace(entry, evidence=evidence), _curve(task, tuned, splits)
    return Fitted(task, entry, tuned, thresholds, method, held_out, everywhere, curve)


def fit_tasks(tasks: Sequence[FitTask], run: Measurements) -> list[Fitted]:
    """A few tasks share the processes fold by fold. Many are faster with a process each."""
    if len(tasks) < _MANY_TASKS:
        return [fit_task(task, run) for task in tasks]
    header = replace(run, cells=())  # the tasks have them
    pool = parallel.pool(parallel.jobs_for_many())
    return list(pool(joblib.delayed(fit_task)(task, header, jobs=1) for task in tasks))
