"""Optuna's search for the classifier's settings, against cross-validated regret."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import joblib
import numpy as np
import optuna
from sklearn.base import clone

from autotune.analysis.timings import CLEAR, Shape
from autotune.core.axes import Axis, Size, in_order
from autotune.core.boxes import Box
from autotune.core.names import DISPATCH, PATCH, THRESHOLDS, UPSTREAM
from autotune.fit import dataset, faults, parallel, prior
from autotune.fit.classifier import STATE_CODES, TIE, RuleClassifier
from autotune.fit.dataset import Dataset, Floats
from autotune.fit.flips import Flip
from autotune.fit.surrogate import Surrogate, cuts_for
from autotune.fit.tasks import FitTask

# One more line, `otherwise`, makes 10 and 32.
MAX_RULES = {THRESHOLDS: 9, DISPATCH: 31, UPSTREAM: 9}
MAX_RULES_WITH_MORE_SIZES = {THRESHOLDS: 31, DISPATCH: 63}
# A grid, since the adaptive samplers' trials change between optuna releases and a table's bytes must not.
SPACES: dict[str, dict[str, list[float]]] = {
    "full": {"rule_cost": [2e-4, 4e-4, 8e-4, 16e-4], "miss_weight": [0.25, 1.0]},
    "small": {"rule_cost": [3e-4, 12e-4], "miss_weight": [0.5]},
}
# Where estimates have smoothed the rows already, only the price is left to choose. By the number of axes.
SURROGATE_SPACES: dict[str, dict[str, list[float]]] = {
    "two": {"rule_cost": [1e-4, 2e-4, 4e-4]},
    "more": {"rule_cost": [5e-5, 1e-4, 2e-4]},
    "small": {"rule_cost": [2e-4, 4e-4]},
}
# People read thresholds.json, so it is the shortest table that stays under this cross-validated regret.
_THRESHOLDS_MAY_LOSE, _THRESHOLDS_RULE_COSTS = 1.01, [4e-4, 8e-4, 16e-4, 32e-4]
CURVE_RULES = 12  # the curve of rules against regret goes this far
_FEW_RULES_SETTINGS = {"rule_cost": 2e-4, "miss_weight": 0.5}
FOLDS = 4
# The regret that rules may have on the confirmed flips, in the worse state: as a mean, and on any one.
MEAN_REGRET_ON_FLIPS, WORST_REGRET_ON_A_FLIP = 1.02, 1.15
_FLIPS_MAY_COST = 0.001  # in mean log regret, over all shapes
_WORTH_PROCESSES = 100  # shapes; below this, starting them takes longer than the folds


@dataclass(frozen=True)
class Trial:
    settings: Mapping[str, float]
    regret: float  # cross-validated, as a geometric mean
    rules: float  # mean over the folds


@dataclass(frozen=True)
class Tuned:
    model: RuleClassifier
    flips: tuple[Flip, ...]
    unfollowed: tuple[Flip, ...]
    importance: Mapping[str, float]  # the training regret with that column shuffled
    trials: tuple[Trial, ...] = ()
    chosen: Trial | None = None
    # The same fit without one of the axes beyond n and batch.
    blind_to: Mapping[Axis, RuleClassifier] = field(default_factory=dict)
    fallback: RuleClassifier | None = None  # and without the routes that fail somewhere
    ladder: tuple[RuleClassifier, ...] = ()  # with 0, 1, 2 rules and so on, where few were asked for
    knee: int = 0  # the number of rules from which one more gains little

    def rules(self, task: FitTask, state: str) -> Sequence[tuple[Box, str]]:
        fallback = self.fallback.rules(state) if self.fallback else []
        return faults.avoiding(task.failure_regions, self.model.rules(state), fallback)


def _fit(template: RuleClassifier, data: Dataset, weight: Floats) -> RuleClassifier:
    model: RuleClassifier = clone(template).fit(
        data.X, sample_weight=weight, regret=data.regret, own_regret=data.own_regret
    )
    return model


def _fold(
    template: RuleClassifier, rule_costs: Sequence[float], training: Dataset, validation: Dataset
) -> dict[float, tuple[Floats, int]]:
    """For each cost, the regret on each row of `validation`, and the number of rules."""
    return {
        model.rule_cost: (
            validation.regret_of(model.predict_columns(validation.X)) * validation.weight,
            max(len(model.rules(state)) for state in STATE_CODES),
        )
        for model in template.at_each_cost(training, rule_costs)
    }


def _search(
    template: RuleClassifier,
    data: Dataset,
    fill: Callable[[Dataset], Dataset],
    space: Mapping[str, list[float]],
    seed: int,
    jobs: int,
    good_enough: float,
) -> tuple[list[Trial], Trial | None]:
    fold_of = np.array(dataset.folds_of([(n, batch) for n, batch in data.X[:, :2].tolist()], FOLDS, seed))
    if len(set(fold_of)) < FOLDS:
        return [], None
    splits = [(fill(data.rows(fold_of != fold)), data.rows(fold_of == fold)) for fold in range(FOLDS)]
    results: list[tuple[Trial, Floats]] = []

    with parallel.pool(jobs) as pool:

        @functools.cache
        def folds_with(**others: float) -> list[dict[float, tuple[Floats, int]]]:
            """Trials that differ only in the cost of a rule share most of their work."""
            candidate = clone(template).set_params(**others)
            return list(pool(joblib.delayed(_fold)(candidate, space["rule_cost"], *s) for s in splits))

        def objective(trial: optuna.Trial) -> float:
            settings = {
                name: float(trial.suggest_categorical(name, values)) for name, values in space.items()
            }
            folds = folds_with(**{name: value for name, value in settings.items() if name != "rule_cost"})
            regrets, rules = zip(*(fold[settings["rule_cost"]] for fold in folds), strict=True)
            by_shape = np.concatenate(regrets).reshape(-1, 2).mean(axis=1)
            results.append(
                (Trial(settings, round(math.exp(by_shape.mean()), 5), sum(rules) / FOLDS), by_shape)
            )
            return results[-1][0].regret

        optuna.logging.set_verbosity(optuna.logging.ERROR)  # its warning on Ctrl-C is a traceback
        study = optuna.create_study(sampler=optuna.samplers.GridSampler(space, seed=seed))
        study.optimize(objective, n_trials=math.prod(map(len, space.values())))

    results.sort(key=lambda result: tuple(result[0].settings.values()))
    best = min(results, key=lambda result: result[0].regret)[1]
    # The smallest table that is good enough, or within one standard error of the best, shape for shape.
    level = [
        trial
        for trial, regret in results
        if round((regret - best).mean() - (regret - best).std() / math.sqrt(len(best)), 6) <= 0
        or trial.regret <= good_enough
    ]
    return [trial for trial, _ in results], min(level, key=lambda trial: (trial.rules, trial.regret))


def _unfollowed(model: RuleClassifier, data: Dataset) -> list[tuple[int, Flip]]:
    choices = model.predict(data.X)
    return [(row, flip) for row, flip in data.flips if not flip.is_followed(choices[row], choices[row + 1])]


def _follow_flips(template: RuleClassifier, data: Dataset) -> RuleClassifier:
    """Weigh the confirmed flips more and more, until the tree loses little time on them.

    An average would smooth them away. A tree that is worse on the whole is never the answer.
    """
    rows = np.array([(row, row + 1) for row, _ in data.flips], np.int64).reshape(-1, 2)
    weight, attempts = data.weight.copy(), []
    steps = 1 if template.axes is None else 2  # a tree on more axes is slower to grow
    for _ in range(8 // steps):
        model = _fit(template, data, weight)
        regrets = data.regret_of(model.predict_columns(data.X))
        on_flips = regrets[rows].mean(axis=0).max() if len(rows) else 0.0
        attempts.append((round(float(on_flips), 6), float(np.average(regrets, weights=data.weight)), model))
        is_costly = regrets[rows].max(axis=1) > math.log(WORST_REGRET_ON_A_FLIP)
        is_costly |= on_flips > math.log(MEAN_REGRET_ON_FLIPS)
        if not is_costly.any():
            break
        weight[rows[is_costly]] *= 2**steps
    sound = [attempt for attempt in attempts if attempt[1] <= attempts[0][1] + _FLIPS_MAY_COST]
    return min(sound, key=lambda attempt: attempt[0])[2]


def _importance(model: RuleClassifier, data: Dataset, seed: int) -> dict[str, float]:
    def regret(X: dataset.Integers) -> float:
        return math.exp(data.regret_of(model.predict_columns(X)).mean())

    order = np.random.default_rng(seed).permutation(len(data.X))
    importance = {"nothing": regret(data.X)}
    names = ["n", "batch", "state", *(axis.name for axis in model.columns[2:])]
    for name in (*names[:3], *(axis.name for axis in (model.axes or ())[2:])):
        column = names.index(name)
        shuffled = data.X.copy()
        shuffled[:, column] = shuffled[order, column]
        importance[name] = regret(shuffled)
    return importance


def jobs_for(shapes: Sequence[Shape], size: str) -> int:
    return int(min(FOLDS, joblib.cpu_count())) if size == "full" and len(shapes) >= _WORTH_PROCESSES else 1


def _space(task: FitTask, size: str) -> Mapping[str, list[float]]:
    space = SPACES[size]
    if task.uses_surrogate:
        space = SURROGATE_SPACES[size if size == "small" else "more" if task.has_variants else "two"]
    if task.kind == THRESHOLDS and not task.has_variants:
        return space | {
            "rule_cost": _THRESHOLDS_RULE_COSTS if size == "full" else _THRESHOLDS_RULE_COSTS[1::2]
        }
    return space


def _estimating(task: FitTask, size: str, seed: int) -> Callable[[Dataset], Dataset]:
    """The prior is for n and batch alone. Where there is a forest, its rows would only mislead that."""
    if not task.uses_surrogate:
        return prior.adding_rows(task) if size == "small" else lambda data: data
    surrogate, every = Surrogate(task, seed), {shape.problem.shape for shape in task.training}
    return lambda data: surrogate.fill(data, every - {(n, batch) for n, batch in data.X[:, :2].tolist()})


def _fallback(
    task: FitTask, shapes: Sequence[Shape], template: RuleClassifier, size: str, seed: int
) -> RuleClassifier | None:
    routes = tuple(
        route for route in task.routes if route not in task.failure_regions or route == task.otherwise
    )
    if routes in (task.routes, (task.otherwise,), ()):
        return None
    sound = replace(task, routes=routes, other_dtypes=())
    data = _estimating(sound, size, seed)(dataset.build(sound, shapes))
    limits = [task.limits[route] for route in routes]
    return _fit(clone(template).set_params(routes=routes, limits=limits), data, data.weight)


def _knee(ladder: Sequence[RuleClassifier], data: Dataset) -> int:
    """Where the curve lies furthest below the straight line between its ends. No held-out shape has a say."""
    regrets = [
        np.average(data.regret_of(model.predict_columns(data.X)), weights=data.weight)
        for model in ladder[: CURVE_RULES + 1]
    ]
    slope = (regrets[0] - min(regrets)) / CURVE_RULES
    return min(range(len(regrets)), key=lambda rules: round(regrets[rules] + slope * rules, 6))


def _template(task: FitTask) -> RuleClassifier:
    is_for_speed = task.kind in (DISPATCH, PATCH)
    keeps_stock = is_for_speed and task.baseline_is_stock and task.otherwise == task.baseline
    return RuleClassifier(
        routes=task.routes,
        limits=[task.limits[route] for route in task.routes],
        otherwise=task.otherwise,
        margin=math.log(CLEAR) - TIE if keeps_stock else 0.0,
        axes=task.axes if task.has_variants else None,
        cuts=cuts_for(task) if task.has_variants else None,
        columns=task.columns,
    )


def _judged(model: RuleClassifier, data: Dataset, seed: int) -> Tuned:
    flips, unfollowed = (tuple(flip for _, flip in each) for each in (data.flips, _unfollowed(model, data)))
    return Tuned(model, flips, unfollowed, _importance(model, data, seed))


def _few_rules(task: FitTask, data: Dataset, filled: Dataset, seed: int) -> Tuned:
    """A patch cannot read the state. Without a limit, it stops at the knee."""
    ladder = (
        _template(task)
        .set_params(**_FEW_RULES_SETTINGS)
        .ladder(
            filled,
            max(CURVE_RULES, task.max_rules or 0),
            task.failure_regions,
            parts_states=task.kind != PATCH,
        )
    )
    knee = _knee(ladder, data)
    model = ladder[min(task.max_rules or knee, len(ladder) - 1)]
    return replace(_judged(model, data, seed), ladder=tuple(ladder), knee=knee)


def tune(task: FitTask, shapes: Sequence[Shape], size: str, seed: int, jobs: int = 1) -> Tuned:
    """Search and fit on these shapes alone."""
    data, fill = dataset.build(task, shapes), _estimating(task, size, seed)
    filled = fill(data)
    if task.kind == PATCH:
        return _few_rules(task, data, filled, seed)
    has_more_sizes = any(isinstance(axis, Size) for axis in task.axes[2:])
    most_rules = (MAX_RULES_WITH_MORE_SIZES if has_more_sizes else MAX_RULES)[task.kind]
    template = _template(task).set_params(most_rules=most_rules)
    good_enough = _THRESHOLDS_MAY_LOSE if task.kind == THRESHOLDS else 1.0
    trials, chosen = _search(template, data, fill, _space(task, size), seed, jobs, good_enough)
    template.set_params(**chosen.settings if chosen else {})
    tuned = replace(
        _judged(_follow_flips(template, filled), data, seed),
        trials=tuple(trials),
        chosen=chosen,
        fallback=_fallback(task, shapes, template, size, seed),
    )
    if task.max_rules and any(len(tuned.rules(task, state)) > task.max_rules for state in STATE_CODES):
        return _few_rules(task, data, filled, seed)
    blind_to = {
        left_out: _fit(clone(template).set_params(axes=kept), filled, filled.weight)
        for left_out in in_order(axis.declared for axis in task.axes[2:])
        for kept in [tuple(axis for axis in task.axes if axis.declared != left_out)]
    }
    return replace(tuned, blind_to=blind_to)
