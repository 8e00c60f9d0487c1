"""The report's section that scores one of PyTorch's own rules beside ours."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import product
from typing import Any

from autotune.analysis import scoring
from autotune.analysis.scoring import Outcome
from autotune.core.names import SLOW
from autotune.core.problem import Problem
from autotune.fit import baselines
from autotune.fit.tables import Fit
from autotune.ops.declaration import UpstreamRule
from autotune.ops.registry import OPS
from autotune.report import evidence
from autotune.report.document import Block, Heading, Paragraph, TextTable, ratio
from autotune.report.figures import rules_grid

_RULES = ("ours", "upstream")
_ALL = "all"


def _declared(fit: Fit) -> tuple[str, UpstreamRule] | None:
    """The first of the fit's ops that declares such a rule, and the rule."""
    ops = (OPS.get(fitted.entry.op) for fitted in fit.fitted)
    return next(((op.name, op.upstream_rule) for op in ops if op and op.upstream_rule), None)


def op_in(fit: Fit) -> str | None:
    return declared[0] if (declared := _declared(fit)) else None


def _regions(rule: UpstreamRule) -> dict[str, Callable[[Problem], bool]]:
    return {
        "every shape": lambda problem: True,
        "where main uses the rule": rule.decides_on_main,
        "from batch 2": lambda problem: problem.batch > 1,
    }


def _outcomes(fit: Fit, upstream: UpstreamRule, rule: str) -> list[Outcome]:
    scored = (fitted for fitted in fit.against_upstream if upstream.name in fitted.held_out)
    # The slow state has the same two times again.
    return [
        o
        for fitted in scored
        for o in fitted.held_out[baselines.THIS_TABLE if rule == "ours" else upstream.name]
        if o.state != SLOW or len(o.shape.times) == 1
    ]


def _score(outcomes: Sequence[Outcome]) -> dict[str, Any]:
    summary = scoring.summarise(outcomes)
    lost = sum(o.time - o.best_time for o in outcomes if o.time and o.regret > 1)
    return {
        "right": sum(outcome.route == outcome.best_route for outcome in outcomes) / len(outcomes),
        "regret": summary.get("regret"),
        "worst": summary.get("worst"),
        "lost_us": round(lost, 1),
        "unscored": summary["untimed"] + summary["failed"],
    }


def figures(fit: Fit) -> list[dict[str, Any]]:
    """By machine, region and dtype. Empty unless such an op was timed over the rule's routes."""
    if not (declared := _declared(fit)):
        return []
    outcomes, regions = {rule: _outcomes(fit, declared[1], rule) for rule in _RULES}, _regions(declared[1])
    dtypes = list(dict.fromkeys(outcome.shape.problem.dtype for outcome in outcomes["ours"]))
    names, found = fit.run.machine_names(), []
    for machine, region, dtype in product(names, regions, (_ALL, *dtypes) if len(dtypes) > 1 else dtypes):
        chosen = {
            rule: [
                o
                for o in own
                if o.shape.machine == machine
                and dtype in (_ALL, o.shape.problem.dtype)
                and regions[region](o.shape.problem)
            ]
            for rule, own in outcomes.items()
        }
        if shapes := len(chosen["ours"]):
            scores = {rule: _score(own) for rule, own in chosen.items()}
            found.append(
                {"machine": names[machine], "region": region, "dtype": dtype, "shapes": shapes, **scores}
            )
    return found


def verdicts(fit: Fit) -> list[str]:
    """A sentence for each machine. Regret weighs all shapes alike, and the largest rule the sum."""
    if not (declared := _declared(fit)):
        return []
    op, upstream = declared
    overall: dict[str, dict[str, Any]] = {}
    for row in figures(fit):
        overall.setdefault(row["machine"], row)

    def result(score: dict[str, Any]) -> str:
        return f"regret {ratio(score['regret'], 3)} and {score['lost_us'] / 1e3:.1f} ms lost in all"

    return [
        f"Between {upstream.between} in {op}, on {row['shapes']} held-out shapes from {name}: our "
        f"rule has {result(row['ours'])}, and upstream's has {result(row['upstream'])}."
        for name, row in overall.items()
    ]


def _scores(rows: Sequence[dict[str, Any]]) -> TextTable:
    def cells(score: dict[str, Any]) -> tuple[str, ...]:
        return (
            f"{score['right']:.1%}",
            ratio(score["regret"], 3),
            ratio(score["worst"]),
            f"{score['lost_us'] / 1e3:.1f}",
        )

    titles = [f"{rule}: {name}" for rule in _RULES for name in ("right", "regret", "worst", "ms lost")]
    return TextTable(
        ("region", "dtype", "shapes", *titles),
        [(r["region"], r["dtype"], r["shapes"], *cells(r["ours"]), *cells(r["upstream"])) for r in rows],
    )


def _misses(fit: Fit, upstream: UpstreamRule, rule: str) -> list[Block]:
    names, outcomes = fit.run.machine_names(), _outcomes(fit, upstream, rule)
    rows = [
        (ratio(o.regret, 3), names[o.shape.machine], p.dtype, *p.shape, *evidence.miss_cells(o),
         "yes" if upstream.decides_on_main(p) else "no")
        for o, _ in evidence.by_cost(outcomes)
        for p in [o.shape.problem]
    ]  # fmt: skip
    columns = ("cost", "machine", "dtype", "n", "batch", *evidence.MISS_COLUMNS, "main uses the rule")
    blocks: list[Block] = [
        Heading(f"Every miss: {rule}"),
        TextTable(columns, rows) if rows else Paragraph("None."),
    ]
    if unscored := [str(outcome.shape.problem) for outcome in outcomes if outcome.time is None]:
        text = f"Counted as wrong, at a cost not known, since its route has no timing: {'; '.join(unscored)}."
        blocks.append(Paragraph(text, warning=True))
    return blocks


def blocks(fit: Fit) -> list[Block]:
    if not (declared := _declared(fit)):
        return []
    (op, upstream), rows = declared, figures(fit)
    if not rows:
        return [
            Paragraph(f"That needs held-out {op} timings of {' and '.join(upstream.routes)}.", warning=True)
        ]
    methods = " and ".join(dict.fromkeys(str(f.method) for f in fit.against_upstream if f.method))
    largest = max(shape.problem.n for fitted in fit.against_upstream for shape in fitted.task.training)
    found: list[Block] = [
        *map(Paragraph, verdicts(fit)),
        Paragraph(upstream.explanation),
        Paragraph(f"From {methods}. The range has n up to {largest}."),
    ]
    for name in dict.fromkeys(row["machine"] for row in rows):
        found += [Heading(name), _scores([row for row in rows if row["machine"] == name])]
    found += [block for rule in _RULES for block in _misses(fit, upstream, rule)]
    found.append(Heading("Our rule"))
    for fitted in fit.against_upstream:
        rules = rules_grid(fitted.entry)
        found.append(TextTable(rules.columns, rules.rows, fitted.entry.dtype))
    return found
