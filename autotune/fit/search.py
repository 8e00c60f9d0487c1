"""Optuna's search for the classifier's settings, against cross-validated regret."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import joblib
import numpy as np
import optuna
from sklearn.base import clone

from autotune.fit import dataset
from autotune.fit.classifier import STATE_CODES, TIE, RuleClassifier
from autotune.fit.contest import DISPATCH, THRESHOLDS, Contest
from autotune.fit.dataset import Dataset, Floats
from autotune.fit.flips import Flip
from autotune.problem import STATES
from autotune.timings import CLEAR, Shape

# One more line, `otherwise`, makes 10 and 32.
MOST_RULES = {THRESHOLDS: 9, DISPATCH: 31}
# A grid, since the adaptive samplers' trials change between optuna releases and a table's bytes must not.
SPACES: dict[str, dict[str, list[float]]] = {
    "full": {"rule_cost": [2e-4, 4e-4, 8e-4, 16e-4], "miss_weight": [0.25, 1.0], "spread": [0.1, 0.4]},
    "small": {"rule_cost": [3e-4, 12e-4], "miss_weight": [0.5], "spread": [0.2]},
}
FOLDS = 4
_MOST_WEIGHT = 128.0  # shapes that one shape may outweigh
_WORTH_PROCESSES = 100  # shapes; below this, starting them takes longer than the folds


@dataclass(frozen=True)
class Trial:
    settings: Mapping[str, float]
    regret: float  # cross-validated, as a geometric mean
    rules: float  # mean over the folds


@dataclass(frozen=True)
class Tuned:
    model: RuleClassifier
    trials: tuple[Trial, ...]
    flips: tuple[Flip, ...]
    unfollowed: tuple[Flip, ...]
    importance: Mapping[str, float]  # the training regret with that column shuffled


def _fit(template: RuleClassifier, data: Dataset, weight: Floats) -> RuleClassifier:
    model: RuleClassifier = clone(template).fit(data.X, sample_weight=weight, regret=data.regret)
    return model


def _fold(template: RuleClassifier, training: Dataset, validation: Dataset) -> tuple[Floats, int]:
    model = _fit(template, training, training.weight)
    regret = validation.regret_of(model.predict_columns(validation.X)) * validation.weight
    return regret, max(len(model.rules(state)) for state in STATE_CODES)


def _search(
    template: RuleClassifier, data: Dataset, size: str, seed: int, jobs: int
) -> tuple[list[Trial], Trial | None]:
    fold_of = np.array(dataset.folds_of([(n, batch) for n, batch, _ in data.X.tolist()], FOLDS, seed))
    if len(set(fold_of)) < FOLDS:
        return [], None
    splits = [(data.rows(fold_of != fold), data.rows(fold_of == fold)) for fold in range(FOLDS)]
    space = SPACES[size]
    results: list[tuple[Trial, Floats]] = []

    with joblib.Parallel(n_jobs=jobs) as parallel:

        def objective(trial: optuna.Trial) -> float:
            settings = {
                name: float(trial.suggest_categorical(name, values)) for name, values in space.items()
            }
            candidate = clone(template).set_params(**settings)
            regrets, rules = zip(*parallel(joblib.delayed(_fold)(candidate, *s) for s in splits), strict=True)
            by_shape = np.concatenate(regrets).reshape(-1, 2).mean(axis=1)
            results.append(
                (Trial(settings, round(math.exp(by_shape.mean()), 5), sum(rules) / FOLDS), by_shape)
            )
            return results[-1][0].regret

        optuna.logging.set_verbosity(optuna.logging.WARNING)
        study = optuna.create_study(sampler=optuna.samplers.GridSampler(space, seed=seed))
        study.optimize(objective, n_trials=math.prod(map(len, space.values())))

    results.sort(key=lambda result: tuple(result[0].settings.values()))
    best = min(results, key=lambda result: result[0].regret)[1]
    # The smallest table that is within one standard error of the best, shape for shape.
    level = [
        trial
        for trial, regret in results
        if round((regret - best).mean() - (regret - best).std() / math.sqrt(len(best)), 6) <= 0
    ]
    return [trial for trial, _ in results], min(level, key=lambda trial: (trial.rules, trial.regret))


def _unfollowed(model: RuleClassifier, data: Dataset) -> list[tuple[int, Flip]]:
    choices = model.predict(data.X)
    return [(row, flip) for row, flip in data.flips if not flip.is_followed(choices[row], choices[row + 1])]


def _overreach(model: RuleClassifier, data: Dataset, shapes: Sequence[Shape]) -> list[int]:
    """First rows of the shapes where the tree tells the states apart and clearly loses by it."""
    rows = []
    for index, (shape, pair) in enumerate(zip(shapes, model.predict(data.X).reshape(-1, 2), strict=True)):
        for state, (own, other) in zip(STATES, (pair, pair[::-1]), strict=True):
            times = shape.among(state, (own, other)) if own != other else {}
            if len(times) == 2 and times[own] >= CLEAR * times[other]:
                rows.append(2 * index)
    return rows


def _follow_flips(template: RuleClassifier, data: Dataset, shapes: Sequence[Shape]) -> RuleClassifier:
    """Weigh shapes up until the states part at the confirmed flips and only there.

    An average would smooth the flips away, or spread one rule for them over their neighbours.
    """
    weight = data.weight.copy()
    attempts = []
    for _ in range(30):
        model = _fit(template, data, weight)
        missed, spread = [row for row, _ in _unfollowed(model, data)], _overreach(model, data, shapes)
        attempts.append(((len(missed), len(spread)), model))
        if not missed and not spread:
            break
        for row in {*missed, *spread}:
            weight[row : row + 2] = np.minimum(2 * weight[row : row + 2], _MOST_WEIGHT)
    return min(attempts, key=lambda attempt: attempt[0])[1]


def _importance(model: RuleClassifier, data: Dataset, seed: int) -> dict[str, float]:
    def regret(X: dataset.Integers) -> float:
        return math.exp(data.regret_of(model.predict_columns(X)).mean())

    order = np.random.default_rng(seed).permutation(len(data.X))
    importance = {"nothing": regret(data.X)}
    for column, name in enumerate(("n", "batch", "state")):
        shuffled = data.X.copy()
        shuffled[:, column] = shuffled[order, column]
        importance[name] = regret(shuffled)
    return importance


def jobs_for(shapes: Sequence[Shape], size: str) -> int:
    return int(min(FOLDS, joblib.cpu_count())) if size == "full" and len(shapes) >= _WORTH_PROCESSES else 1


def tune(contest: Contest, shapes: Sequence[Shape], size: str, seed: int, jobs: int = 1) -> Tuned:
    """Search and fit on these shapes alone."""
    data = dataset.build(contest, shapes)
    keeps_stock = (
        contest.kind == DISPATCH and contest.baseline_is_stock and contest.otherwise == contest.baseline
    )
    template = RuleClassifier(
        routes=contest.routes,
        limits=[contest.limits[route] for route in contest.routes],
        otherwise=contest.otherwise,
        margin=math.log(CLEAR) - TIE if keeps_stock else 0.0,
        most_rules=MOST_RULES[contest.kind],
    )
    trials, chosen = _search(template, data, size, seed, jobs)
    model = _follow_flips(template.set_params(**chosen.settings) if chosen else template, data, shapes)
    return Tuned(
        model=model,
        trials=tuple(trials),
        flips=tuple(flip for _, flip in data.flips),
        unfollowed=tuple(flip for _, flip in _unfollowed(model, data)),
        importance=_importance(model, data, seed),
    )
