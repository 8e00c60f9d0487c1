"""The report's section that scores upstream's lu_factor rule beside ours."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import product
from typing import Any

from autotune.analysis import scoring
from autotune.analysis.scoring import Outcome
from autotune.core.problem import SLOW, Problem
from autotune.fit import baselines, upstream
from autotune.fit.tables import Fit
from autotune.report import evidence
from autotune.report.document import Block, Heading, Paragraph, TextTable, ratio
from autotune.report.figures import rules_grid

_METHOD = (
    "pytorch/pytorch#185344 chooses between cuBLAS's batched LU and a cuSOLVER loop. Ours is fitted here "
    "over the same two routes, and both are judged on the same shapes, which neither has seen. Ours has "
    "the advantage of being fitted to these machines: upstream's is one rule for four cards. Where one "
    "route is too slow to be worth timing, the other counts as right. Both are called from Python, which "
    "costs the loop a little more, and that shows at batch 1. Main has since got a kernel of its own for n "
    "from 256 at batch 4–65535, and uses the rule only elsewhere."
)
_RULES = {"ours": baselines.THIS_TABLE, "upstream": baselines.UPSTREAM_RULE}
_REGIONS: dict[str, Callable[[Problem], bool]] = {
    "every shape": lambda problem: True,
    "where main uses the rule": upstream.decides_on_main,
    "from batch 2": lambda problem: problem.batch > 1,
}
_ALL = "all"


def _outcomes(fit: Fit, rule: str) -> list[Outcome]:
    scored = (fitted for fitted in fit.against_upstream if baselines.UPSTREAM_RULE in fitted.held_out)
    # The slow state has the same two times again.
    return [
        o
        for fitted in scored
        for o in fitted.held_out[_RULES[rule]]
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
    """By machine, region and dtype. Empty unless lu_factor was timed over both routes."""
    outcomes = {rule: _outcomes(fit, rule) for rule in _RULES}
    dtypes = list(dict.fromkeys(outcome.shape.problem.dtype for outcome in outcomes["ours"]))
    names, found = fit.run.machine_names(), []
    for machine, region, dtype in product(names, _REGIONS, (_ALL, *dtypes) if len(dtypes) > 1 else dtypes):
        chosen = {
            rule: [
                o
                for o in own
                if o.shape.machine == machine
                and dtype in (_ALL, o.shape.problem.dtype)
                and _REGIONS[region](o.shape.problem)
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
    overall: dict[str, dict[str, Any]] = {}
    for row in figures(fit):
        overall.setdefault(row["machine"], row)

    def result(score: dict[str, Any]) -> str:
        return f"regret {ratio(score['regret'], 3)} and {score['lost_us'] / 1e3:.1f} ms lost in all"

    return [
        f"Between cuBLAS and cuSOLVER in lu_factor, on {row['shapes']} held-out shapes from {name}: our "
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


def _misses(fit: Fit, rule: str) -> list[Block]:
    names, outcomes = fit.run.machine_names(), _outcomes(fit, rule)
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
    rows = figures(fit)
    if not rows:
        return [
            Paragraph(
                "That needs held-out lu_factor timings of cublas_batched and cusolver_loop.", warning=True
            )
        ]
    methods = " and ".join(dict.fromkeys(str(f.method) for f in fit.against_upstream if f.method))
    largest = max(shape.problem.n for fitted in fit.against_upstream for shape in fitted.task.training)
    found: list[Block] = [Paragraph(_METHOD), Paragraph(f"From {methods}. The range has n up to {largest}.")]
    for name in dict.fromkeys(row["machine"] for row in rows):
        found += [Heading(name), _scores([row for row in rows if row["machine"] == name])]
    found += [block for rule in _RULES for block in _misses(fit, rule)]
    found.append(Heading("Our rule"))
    for fitted in fit.against_upstream:
        rules = rules_grid(fitted.entry)
        found.append(TextTable(rules.columns, rules.rows, fitted.entry.dtype))
    return found
