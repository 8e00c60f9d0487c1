"""The report: the answer on the first screen, then what supports it, and the rest folded."""

from __future__ import annotations

from collections.abc import Sequence

from autotune.core.names import DISPATCH, PATCH, THRESHOLDS
from autotune.fit.entries import Fitted
from autotune.fit.tables import REPLAY_NOTE, Fit
from autotune.report import (
    cliffs,
    crossovers,
    curves,
    evidence,
    figures,
    handles,
    libraries_map,
    maps,
    options,
    overview,
    patch,
    provenance,
    savings,
    summary,
    thresholds,
    upstream,
)
from autotune.report.document import (
    Block,
    Document,
    Fold,
    Heading,
    Paragraph,
    Section,
    Terms,
    counted,
    listed,
)

_MAX_OPS_IN_TITLE, _MAX_UNFOLDED_NOTES = 4, 3
_WORDS = {
    "Route": "One way to compute an op. Stock is what unpatched PyTorch does.",
    "Held out": "Timed only to judge the rules, and never seen by the fit.",
    "Gain": "Stock's time over the chosen route's, as a geometric mean. A loss is the reverse, on one shape.",
    "Regret": "The chosen route's time over the best route's, as a geometric mean. 1 is perfect.",
    "Rule": "A range of shapes, and the route to take there.",
    "State": "Fast or slow. Earlier allocations, such as cuSOLVER's handles, can slow every MAGMA call.",
}
_HOW_TO_READ = (
    "In a map, each mark is a timed shape and each box a rule, drawn only as far as shapes were timed. In a "
    "plot of time against batch, the band runs from the 10th to the 90th percentile of the samples. Its "
    "vertical lines are the table's cuts, and dashes stand for the slow state.",
    "Among a table's rivals, a single route or threshold gets the table's fallback wherever its route cannot "
    "run. No choice scores below 1, even if it beats the table's routes. Where a rival's route was dropped "
    "early, its regret is at least the figure shown. A table loses on a shape if it is over 3% slower there.",
)
_MODEL = (
    "The classifier is a tree that cuts the axes in any order, and parts a leaf by state where a repeated "
    "timing confirms that it matters. It minimises lost time plus a price for each rule. The search keeps "
    "the smallest table whose cross-validated regret is within one standard error of the best, or for "
    "thresholds.json under 1.01."
)
_MODEL_WITH_ESTIMATES = (
    "With axes beyond n and batch, the cuts lie at round values. For those ops, and where "
    "three or more dtypes were timed, a forest first estimates the regrets between the timed shapes from "
    "all dtypes. Its estimates guide the fit, and no figure here comes from them."
)
_FEW_RULES = (
    "A table of few rules is built one box at a time instead, and each step moves every edge to where it "
    "saves most. The knee is placed by the fitted shapes alone. An interval comes from drawing the held-out "
    "shapes again at random, so it covers the choice of shapes, and says nothing of other machines."
)


def _entry(fitted: Fitted, card: str) -> Fold:
    kind = fitted.task.kind
    # The section on the patch has its rules and its curve.
    blocks: list[Block] = [] if kind == PATCH else [figures.rules_grid(fitted.entry)]
    blocks += [
        Paragraph(figures.range_text(fitted.entry)),
        *evidence.flips(fitted),
        maps.picture(fitted, card),
    ]
    blocks += [curves.picture([fitted], card)] if fitted.curve and kind != PATCH else []
    if crossover := crossovers.picture(fitted, card):
        blocks.append(crossover)
    blocks += [Heading("Held-out regret"), *evidence.held_out(fitted), *evidence.misses(fitted)]
    return Fold(evidence.title(fitted), [*blocks, Fold("The model", evidence.model(fitted))])


def _op(fit: Fit, op: str) -> Fold:
    order = (PATCH, DISPATCH, THRESHOLDS)
    own = [fitted for fitted in (*fit.recommended, *fit.fitted) if fitted.entry.op == op]
    own.sort(key=lambda fitted: order.index(fitted.task.kind))
    blocks: list[Block] = []
    for part, heading in figures.EVIDENCE_PARTS.items():
        grid = figures.evidence_grid([(fitted.task.kind, fitted.entry) for fitted in own], part)
        blocks += [Heading(heading), grid] if grid.rows else []
    blocks += [_entry(fitted, thresholds.cards(fit.tables[DISPATCH])) for fitted in own]
    against_upstream = upstream.blocks(fit) if upstream.op_in(fit) == op else []
    return Fold(op, blocks + [Fold("Against upstream's rule", against_upstream)] * bool(against_upstream))


def _notes(notes: Sequence[str]) -> list[Block]:
    paragraphs: list[Block] = [Paragraph(note, warning=True) for note in notes]
    return (
        paragraphs if len(notes) <= _MAX_UNFOLDED_NOTES else [Fold(counted(len(notes), "note"), paragraphs)]
    )


def _method(fit: Fit) -> list[Block]:
    every = [*fit.fitted, *(verdict.fitted for verdict in fit.verdicts)]
    model = [_MODEL, *[_FEW_RULES] * any(fitted.curve for fitted in every)]
    model += [_MODEL_WITH_ESTIMATES] * any(fitted.task.uses_surrogate for fitted in every)
    folds = [
        Fold("The handle effect and its cause", handles.blocks(fit.selected)),
        Fold("Whether an option needs rules of its own", options.folds(fit)),
        Fold("One rule for several machines", evidence.several_machines(fit)),
        Fold("How the tables were fitted", [Paragraph(text) for text in model]),
        Fold("Noise, failures and kernels", provenance.quality(fit)),
        Fold("Fingerprint, and how to repeat this", provenance.repeat(fit)),
    ]
    return [fold for fold in folds if fold.blocks]


def _title(fit: Fit, ops: Sequence[str]) -> str:
    machines = fit.run.machines
    versions = dict.fromkeys(m.fingerprint["torch"] for m in machines if "torch" in m.fingerprint)
    what = listed(ops) if len(ops) <= _MAX_OPS_IN_TITLE else counted(len(ops), "op")
    where = listed(dict.fromkeys(machine.name for machine in machines))
    return f"Routes for {what} on {where}" + f", with torch {listed(versions)}" * bool(versions)


def build(fit: Fit, warnings: Sequence[str] = ()) -> Document:
    ops = list(dict.fromkeys(fitted.entry.op for fitted in fit.fitted))
    doubts = fit.tables[DISPATCH].doubts
    notes = [note for note in fit.notes if note not in doubts and not note.startswith(REPLAY_NOTE)]
    how_to_read = Fold("How to read these", [Paragraph(text) for text in _HOW_TO_READ])
    table, picture, winners = fit.tables[THRESHOLDS], libraries_map.picture(fit), overview.winners(fit)
    _, *later_ops = thresholds.by_op(table).items() or [("", [])]
    sections = [
        Section("Which table to use", [*map(Paragraph, summary.which_table(fit)), Terms(_WORDS)]),
        Section(
            "The thresholds of the other ops",
            [Fold(op, thresholds.for_op(table, own)) for op, own in later_ops],
        ),
        Section("The patch", patch.blocks(fit)),
        Section("The workload", savings.blocks(fit)),
        Section("What dispatch.json gains", [*overview.gains(fit), *(winners if picture else [])]),
        Section("The cliffs in stock's time", cliffs.blocks(fit)),
        Section("What to keep in mind", _notes(notes)),
        Section("The evidence for each op", [how_to_read, *(_op(fit, op) for op in ops)]),
        Section("The machine and the method", _method(fit)),
    ]
    return Document(
        title=_title(fit, ops),
        banner=summary.banner(fit),
        opening=[
            *(Paragraph(text, warning=True) for text in (*warnings, *doubts)),
            *thresholds.answer(table, fit.tables[DISPATCH]),
            *(picture or winners),
        ],
        sections=[section for section in sections if section.blocks],
    )
