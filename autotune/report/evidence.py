"""The report's sections on how well the rules hold: regret, misses, the model and the machines."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable

from autotune.analysis import scoring
from autotune.analysis.scoring import Outcome
from autotune.analysis.timings import CLEAR
from autotune.fit import baselines, machines
from autotune.fit.entries import Fitted
from autotune.fit.tables import Fit
from autotune.report.document import Block, Code, Paragraph, TextTable, microseconds, ratio
from autotune.report.figures import ShapeColumns

MISS_COLUMNS = ("chosen", "µs", "best", "µs")


def title(fitted: Fitted) -> str:
    return f"{fitted.task.kind}.json, {fitted.entry.op} {fitted.entry.dtype}"


def shape_columns(fitted: Fitted) -> ShapeColumns:
    return ShapeColumns(shape.problem for shape in fitted.task.training[:1])


def _rival_name(fitted: Fitted, name: str) -> str:
    if name == baselines.ONE_THRESHOLD and len(fitted.thresholds) == 1:
        return f"{name} ({fitted.thresholds[0]})"
    return name


def held_out(fitted: Fitted) -> list[Block]:
    if fitted.method is None:
        return [Paragraph("Too few shapes were timed to give this figure.")]
    scores = {name: scoring.by_state(outcomes) for name, outcomes in fitted.held_out.items()}
    own = scores[baselines.THIS_TABLE]
    rows = [
        (
            _rival_name(fitted, name),
            *(
                ratio(states[s].get(key), digits)
                for s in own
                for key, digits in (("regret", 3), ("p95", 2), ("worst", 2))
            ),
        )
        for name, states in scores.items()
    ]
    counts = ", ".join(f"{figures['shapes']} in the state '{state}'" for state, figures in own.items())
    blocks: list[Block] = [
        Paragraph(f"From {fitted.method}: {counts}."),
        TextTable(
            ("choice", *(f"{state}: {name}" for state in own for name in ("mean", "p95", "worst"))), rows
        ),
    ]
    for key, what in (("untimed", "was not timed"), ("failed", "failed")):
        if count := sum(figures[key] for figures in own.values()):
            blocks.append(
                Paragraph(f"Left out: {count} cases in which the chosen route {what}.", warning=True)
            )
    return blocks


def by_cost(outcomes: Iterable[Outcome]) -> list[tuple[Outcome, str]]:
    """The misses, each with its state. The worse state speaks for a shape where both miss in the same way."""
    alike = defaultdict(list)
    for outcome in sorted((o for o in outcomes if o.regret > 1), key=lambda o: -o.regret):
        alike[id(outcome.shape), outcome.route, outcome.best_route].append(outcome)
    return [(outcome, "both" if others else outcome.state) for outcome, *others in alike.values()]


def miss_cells(outcome: Outcome) -> tuple[str, ...]:
    return outcome.route, microseconds(outcome.time), outcome.best_route, microseconds(outcome.best_time)


def misses(fitted: Fitted) -> list[Block]:
    unseen = fitted.held_out.get(baselines.THIS_TABLE, [])
    scored_on = {id(shape) for shape in fitted.task.held_out}
    trained = [outcome for outcome in fitted.everywhere if id(outcome.shape) not in scored_on]
    blocks: list[Block] = []
    sizes = shape_columns(fitted)
    for label, outcomes in (("held-out", unseen), ("training", trained)):
        missed = by_cost(outcomes)
        rows = [
            (ratio(o.regret, 3), *sizes.of(o.shape.problem), state, *miss_cells(o)) for o, state in missed
        ]
        clear = sum(outcome.regret >= CLEAR for outcome, _ in missed)
        if outcomes:
            shapes = len({id(outcome.shape) for outcome in outcomes})
            summary = f"{len(rows)} misses on {shapes} {label} shapes, {clear} of them by 3% or more"
            columns = ("cost", *sizes.titles, "state", *MISS_COLUMNS)
            blocks.append(
                TextTable(columns, rows, summary)
                if rows
                else Paragraph(f"No miss on {shapes} {label} shapes.")
            )
    return blocks


def _tree(fitted: Fitted) -> str:
    """Its leaves, from left to right."""
    lines = []
    for box, (fast, slow, _) in fitted.tuned.model.leaves():
        place = f"n {box.n}, batch {box.batch}, {box.variant}".removesuffix(", ")
        lines.append(f"{place}: " + (fast if fast == slow else f"{fast} if fast, {slow} if slow"))
    return "\n".join(lines)


def model(fitted: Fitted) -> list[Block]:
    tuned = fitted.tuned
    importance = ", ".join(f"{name} {ratio(value, 3)}" for name, value in tuned.importance.items())
    blocks: list[Block] = [
        Code(_tree(fitted)),
        Paragraph(f"What mattered, as the training regret with one input shuffled: {importance}."),
    ]
    if tuned.trials:
        names = list(tuned.trials[0].settings)
        rows = [
            (*(f"{value:g}" for value in t.settings.values()), ratio(t.regret, 4), f"{t.rules:.1f}",
             "chosen" if t == tuned.chosen else "")
            for t in sorted(tuned.trials, key=lambda trial: trial.regret)
        ]  # fmt: skip
        blocks.append(
            TextTable(
                (*names, "cross-validated regret", "rules", ""), rows, f"The search: {len(rows)} trials"
            )
        )
    return blocks


def flips(fitted: Fitted) -> list[Block]:
    tuned = fitted.tuned
    if not tuned.flips:
        return []
    sizes, rows = shape_columns(fitted), []
    for flip in tuned.flips:
        times = [
            flip.shape.times[state][route]
            for state in ("fast", "slow")
            for route in (flip.in_fast, flip.in_slow)
        ]
        followed = "no" if any(flip is other for other in tuned.unfollowed) else "yes"
        rows.append(
            (*sizes.of(flip.shape.problem), flip.in_fast, ratio(times[1] / times[0]),
             flip.in_slow, ratio(times[2] / times[3]), followed)
        )  # fmt: skip
    kept = len(rows) - len(tuned.unfollowed)
    summary = f"The state is confirmed to change the winner on {len(rows)} shapes; the rules follow {kept}"
    return [
        TextTable((*sizes.titles, "wins when fast", "by", "wins when slow", "by", "followed"), rows, summary)
    ]


def machine_costs(fit: Fit) -> TextTable:
    names = fit.run.machine_names()
    rows = [
        (kind, f"{op} {dtype}", names[cost.machine],
         f"{cost.shapes} {'held out' if cost.held_out else 'trained on'}",
         ratio(cost.joint, 3), ratio(cost.own, 3), ratio(cost.joint / cost.own, 3))
        for (kind, op, dtype), costs in fit.machine_costs.items()
        for cost in costs
    ]  # fmt: skip
    return TextTable(("table", "op", "machine", "shapes", "joint regret", "own regret", "cost"), rows)


def several_machines(fit: Fit) -> list[Block]:
    costs = machine_costs(fit)
    if not costs.rows:
        return []
    names = fit.run.machine_names()
    blocks: list[Block] = [
        Paragraph("Each machine is judged by its own timings alone, so the speed of its host cancels out."),
        costs,
    ]
    for fitted in fit.fitted:
        shared, clashes = machines.disagreements(fitted)
        rows = [
            (
                ratio(c.regret),
                *shape_columns(fitted).of(c.problem),
                c.state,
                names[c.machine],
                c.route,
                names[c.other_machine],
                c.other_route,
            )
            for c in clashes
        ]
        summary = (
            f"{title(fitted)}: the machines disagree by 10% or more on {len(rows)} of {shared} shared shapes"
        )
        columns = ("cost", *shape_columns(fitted).titles, "state", "on", "the best is", "but on", "it is")
        blocks.append(TextTable(columns, rows, summary) if rows else Paragraph(f"{summary}."))
    return blocks
