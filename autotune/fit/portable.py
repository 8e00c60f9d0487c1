"""The portable default: rules that may be tried on any card and any PyTorch (docs/method.md)."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from autotune.analysis.eligibility import Eligibility
from autotune.analysis.timings import Shape, routes_in, shapes_of
from autotune.core.axes import BATCH, Axis, M, N, Size, every_axis
from autotune.core.boxes import Box
from autotune.core.classes import next_power_of_2
from autotune.core.measurements import Measurements
from autotune.core.names import ANY, CUDA, DISPATCH, FAST, FUSED, STATES, STOCK
from autotune.core.problem import Problem
from autotune.core.spans import Span
from autotune.core.table import NO_LIMIT, Entry, Range, Rule, Table, products_for
from autotune.fit import cuts, dataset
from autotune.fit.classifier import COMMON_COLUMNS, RuleClassifier
from autotune.fit.workload import OVERHEAD_US
from autotune.ops.common_routes import LARGEST_BLOCKED
from autotune.ops.registry import OPS, routes_of
from autotune.ops.route_spec import RouteSpec

CLEAR_WIN = 1.1  # over stock, after the cost of rerouting
MAX_RULES, RULE_COST = 48, 3e-4
MIN_WINS = 4  # recorded shapes in a rule. Fewer may be a matter of noise
BEYOND_NOISE = 2.0  # a rule whose route wins by this factor on each of its shapes needs no more of them
_NOTE = (
    "The default for any card and any PyTorch. Where it has no rule it has no opinion. Its routes beat stock "
    "clearly on every recorded shape in their rules, on the cards below."
)


def _stocks_time(shape: Shape) -> float | None:
    """In the fast state, where stock is at its best."""
    return shape.times.get(FAST, {}).get(STOCK)


def _wins(shape: Shape, routes: Sequence[str], by: float = CLEAR_WIN) -> dict[str, float]:
    """The times of the routes that beat stock clearly, with the cost of rerouting."""
    costs = {route: time + OVERHEAD_US for route, time in shape.among(FAST, routes).items()}
    return {route: cost for route, cost in costs.items() if cost * by <= (_stocks_time(shape) or 0)}


def _regrets(shape: Shape, specs: Sequence[RouteSpec]) -> list[float]:
    """Stock's, and then each route's. Where a route did not win clearly it must not be chosen."""
    stock, wins = _stocks_time(shape) or math.inf, _wins(shape, [spec.name for spec in specs])
    tried = {*shape.times[FAST], *shape.unusable, *shape.ineligible}
    unrecorded = {
        spec.name for spec in specs if spec.name not in tried and spec.is_worth_timing(shape.problem)
    }
    # Such a recording can speak against the routes that it has, but cannot rank them all. A clear win of one
    # of our kernels counts all the same, since a sweep of just those kernels would otherwise give no rule.
    if unrecorded and not any(spec.library == FUSED and spec.name in wins for spec in specs):
        wins = dict.fromkeys((*wins, *unrecorded), stock)
    times = [stock, *(wins.get(spec.name, math.inf) for spec in specs)]
    return [round(math.log(time / min(times)), 5) for time in times]


def _as_far_as_it_won(box: Box, spec: RouteSpec, won: Sequence[Problem]) -> Box:
    """A leaf reaches to infinity. A library is trusted only up to the classes in which it was seen to win.

    Our kernels take the same time for each further matrix, and less for each smaller one. Those for tall and
    wide matrices take far larger ones than they win on, and so do those for one large matrix.
    """
    sizes_of_op, is_fused = OPS[spec.op].sizes, spec.library == FUSED
    is_for_one = spec.is_for_large_matrices and spec.limits.n.high != LARGEST_BLOCKED
    if is_fused:
        bounded = [N, M] if M in sizes_of_op else [N] * is_for_one
    elif spec.takes_batch_in_chunks or spec.gains_with_size:
        bounded = [N, *sizes_of_op]
    else:
        bounded = [N, BATCH, *sizes_of_op]
    for axis in bounded:
        sizes = [next_power_of_2(axis.code(problem)) for problem in won]
        least = 1 if is_fused and not is_for_one else min(sizes) // 2 + 1
        box = box.with_span(axis, box.span(axis) & Span(least, None if spec.gains_with_size else max(sizes)))
    return box & spec.limits_for(won[0].dtype)


def _with_longer_batches(
    rules: Sequence[Rule], spec_of: Mapping[str, RouteSpec], problems: Sequence[Problem]
) -> tuple[Rule, ...]:
    """A route that takes its batch in chunks also gets the longer ones that no rule or timing covers."""
    every = list(rules)
    for rule in rules:
        if spec_of[rule.route].takes_batch_in_chunks and rule.box.batch.high:
            longer = rule.box.with_span(BATCH, Span(rule.box.batch.high + 1))
            free = longer.without_all([each.box for each in every])
            every += [Rule(box, rule.route) for box in free if not any(map(box.__contains__, problems))]
    return tuple(every)


def _with_sure_wins(rules: Sequence[Rule], specs: Sequence[RouteSpec], dtype: str) -> list[Rule]:
    """Sweeps time few shapes where a route is sure to win, so a neighbour's rule may reach over them."""
    for spec in specs:
        if spec.always_wins:
            sure = (spec.always_wins & spec.limits_for(dtype)).without_all(spec.too_slow_to_time)
            rules = [Rule(part, rule.route) for rule in rules for part in rule.box.without_all(sure)]
            rules += [Rule(box, spec.name) for box in sure]
    return list(rules)


def _rules(shapes: Sequence[Shape], specs: Sequence[RouteSpec]) -> tuple[Rule, ...]:
    problems = [shape.problem for shape in shapes]
    op, dtype = problems[0].op_and_dtype
    axes = every_axis(OPS[op].axes)
    columns = (*COMMON_COLUMNS, *(axis for axis in axes if axis not in COMMON_COLUMNS))
    limits = [Box(), *(spec.limits_for(dtype) for spec in specs)]
    model = RuleClassifier(
        routes=[STOCK, *(spec.name for spec in specs)],
        limits=limits,
        rule_cost=RULE_COST,
        most_rules=MAX_RULES,
        axes=axes,
        cuts=cuts.at_round_values(columns, limits),
        columns=columns,
    ).fit(
        dataset.in_both_states(np.array([problem.point(columns) for problem in problems])),
        regret=np.repeat([_regrets(shape, specs) for shape in shapes], len(STATES), axis=0),
    )
    spec_of, rules = {spec.name: spec for spec in specs}, []
    for box, route in model.rules(ANY):
        won = [shape for shape in shapes if shape.problem in box and _wins(shape, [route])]
        if len(won) >= MIN_WINS or (won and all(_wins(shape, [route], BEYOND_NOISE) for shape in won)):
            trusted = _as_far_as_it_won(box, spec_of[route], [s.problem for s in won])
            # Learning would not time the route there either, and so could not correct the rule.
            rules += [Rule(part, route) for part in trusted.without_all(spec_of[route].too_slow_to_time)]
    return _with_longer_batches(_with_sure_wins(rules, specs, dtype), spec_of, problems)


def _entry(shapes: Sequence[Shape], eligibility: Eligibility) -> Entry:
    op, dtype = shapes[0].problem.op_and_dtype
    timed = routes_in(shapes)
    specs = [spec for name, spec in routes_of(op, CUDA).items() if spec.is_portable and name in timed]
    names = [spec.name for spec in specs]
    rules = _rules(eligibility.marked(shapes, names), specs)
    whole: dict[Axis, Span] = {axis: Span() for axis in OPS[op].axes if isinstance(axis, Size)}
    box, own_axes = Box.of(whole), Range.of(shape.problem for shape in shapes).own_axes
    everything = Range(box, dict.fromkeys(products_for(box).values(), NO_LIMIT), own_axes)
    return Entry(op, dtype, (*names, STOCK), STOCK, everything, dict.fromkeys((*STATES, ANY), rules), STOCK)


def portable_table(run: Measurements) -> Table:
    """From every shape of these recordings. It is judged on other cards, and so holds none out."""
    groups = defaultdict(list)
    for shape in filter(_stocks_time, shapes_of(run.cells)):
        groups[shape.problem.op_and_dtype].append(shape)
    eligibility = Eligibility(run.machines)
    entries = {pair: _entry(shapes, eligibility) for pair, shapes in groups.items()}
    return Table(DISPATCH, entries, run.machines, (_NOTE,), for_any_card=True)
