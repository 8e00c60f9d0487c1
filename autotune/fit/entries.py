"""One contest, from its search to its table entry and the evidence for it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import joblib

from autotune import libraries
from autotune.catalog import DISPATCH
from autotune.fit import dataset, demands, faults, parallel, rivals, scoring, search
from autotune.fit.classifier import STATE_CODES, RuleClassifier
from autotune.fit.contest import Contest
from autotune.fit.scoring import Chooser, Outcome
from autotune.measurements import Measurements, Trace
from autotune.problem import Box
from autotune.table import Entry, Range, Rule
from autotune.timings import Shape

OUTER_FOLDS = {"full": 5, "small": 3}
LEAST_HELD_OUT = 20  # fewer shapes timed for scoring say less than cross-validation does
LEAST_TO_FOLD = 10
_MANY_CONTESTS, _MOST_PROCESSES = 5, 6
SCORING_SHAPES = "random shapes that were timed only for scoring"
NESTED_FOLDS = "nested cross-validation over whole shapes"


@dataclass(frozen=True)
class Fitted:
    contest: Contest
    entry: Entry
    tuned: search.Tuned
    thresholds: Sequence[rivals.Threshold]  # the best single one, for each split of the shapes
    method: str | None  # how the held-out shapes were kept from the search; None if there are too few
    held_out: Mapping[str, Sequence[Outcome]]  # for this table and each rival
    everywhere: Sequence[Outcome]


def _choosers(contest: Contest, tuned: search.Tuned) -> dict[str, Chooser]:
    entry = entry_of(contest, tuned.model, fallback=tuned.fallback)
    return {
        rivals.THIS_TABLE: scoring.follow(entry),
        rivals.BLIND: scoring.follow(entry, blind=True),
        **{
            rivals.BLIND_TO[axis]: scoring.follow(entry_of(contest, model, fallback=tuned.fallback))
            for axis, model in tuned.blind_to.items()
        },
    }


def _held_out(
    contest: Contest, tuned: search.Tuned, run: Measurements, jobs: int
) -> tuple[str | None, dict[str, list[Outcome]], list[rivals.Threshold]]:
    training = contest.training
    count = OUTER_FOLDS[run.search]
    splits: list[tuple[search.Tuned, Sequence[Shape], Sequence[Shape]]] = []
    if len(contest.held_out) >= LEAST_HELD_OUT:
        method, splits = SCORING_SHAPES, [(tuned, training, contest.held_out)]
    elif len({shape.problem for shape in training}) >= LEAST_TO_FOLD:
        method = NESTED_FOLDS
        folds = dataset.folds_of([shape.problem.shape for shape in training], count, run.seed + 1)
        seen = [[s for s, own in zip(training, folds, strict=True) if own != fold] for fold in range(count)]
        unseen = [[s for s, own in zip(training, folds, strict=True) if own == fold] for fold in range(count)]
        models = parallel.pool(jobs)(
            joblib.delayed(search.tune)(contest, shapes, run.search, run.seed) for shapes in seen
        )
        splits = list(zip(models, seen, unseen, strict=True))
    else:
        return None, {}, []
    outcomes: dict[str, list[Outcome]] = defaultdict(list)
    thresholds = [rivals.best_threshold(contest, seen_shapes) for _, seen_shapes, _ in splits]
    for (fitted, _, shapes), threshold in zip(splits, thresholds, strict=True):
        choosers = _choosers(contest, fitted) | rivals.choosers(contest, threshold)
        for name, choose in choosers.items():
            outcomes[name] += scoring.judge(choose, shapes, contest.routes, contest.baseline)
    return method, dict(outcomes), thresholds


def entry_of(
    contest: Contest,
    model: RuleClassifier,
    traces: Sequence[Trace] = (),
    fallback: RuleClassifier | None = None,
) -> Entry:
    traced = {
        route: libraries.traces_of(traces, contest.op, contest.dtype, route) for route in model.classes_
    }

    def rule(box: Box, route: str) -> Rule:
        return Rule(box & contest.limits.get(route, Box()), route, libraries.within(traced[route], box))

    def rules(state: str) -> tuple[Rule, ...]:
        safe = faults.avoiding(contest.hazards, model.rules(state), fallback.rules(state) if fallback else [])
        return tuple(rule(*pair) for pair in safe)

    return Entry(
        op=contest.op,
        dtype=contest.dtype,
        routes=contest.routes,
        baseline=contest.baseline,
        range=Range.of(shape.problem for shape in contest.training),
        rules={state: rules(state) for state in STATE_CODES},
        otherwise=contest.otherwise,
        otherwise_runs=tuple(
            Rule(box, contest.otherwise, names) for box, names in libraries.regions(traced[contest.otherwise])
        ),
    )


def fit_contest(contest: Contest, run: Measurements, jobs: int | None = None) -> Fitted:
    jobs = jobs or search.jobs_for(contest.training, run.search)
    tuned = search.tune(contest, contest.training, run.search, run.seed, jobs)
    entry = entry_of(
        contest, tuned.model, [trace for machine in run.machines for trace in machine.traces], tuned.fallback
    )
    if run.workload and contest.kind == DISPATCH:
        entry = demands.serving(entry, contest, run)
    method, held_out, thresholds = _held_out(contest, tuned, run, jobs)
    everywhere = scoring.judge(scoring.follow(entry), contest.shapes, contest.routes, contest.baseline)
    evidence = {
        "baseline_is_stock": contest.baseline_is_stock,
        "held_out_method": method,
        "held_out": scoring.by_state(held_out.get(rivals.THIS_TABLE, [])),
        "held_out_without_state": scoring.by_state(held_out.get(rivals.BLIND, [])),
        "all_shapes": scoring.by_state(everywhere),
        "confirmed_flips": len(tuned.flips),
        "flips_not_followed": len(tuned.unfollowed),
    }
    return Fitted(contest, replace(entry, evidence=evidence), tuned, thresholds, method, held_out, everywhere)


def fit_contests(contests: Sequence[Contest], run: Measurements) -> list[Fitted]:
    """A few contests share the processes fold by fold. Many are faster with a process each."""
    if len(contests) < _MANY_CONTESTS:
        return [fit_contest(contest, run) for contest in contests]
    header = replace(run, cells=())  # the contests have them
    pool = parallel.pool(min(_MOST_PROCESSES, joblib.cpu_count()))
    return list(pool(joblib.delayed(fit_contest)(contest, header, jobs=1) for contest in contests))
