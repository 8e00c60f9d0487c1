"""The report's sections, in the order that a reviewer needs them."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from autotune.catalog import THRESHOLDS
from autotune.fit.entries import Fitted
from autotune.fit.tables import Fit
from autotune.report import crossovers, evidence, figures, handles, maps, provenance, summary
from autotune.report.document import Block, Document, Heading, Paragraph, Section

_RIVALS = (
    "These shapes played no part in the search or the fit. A single route or threshold gets the table's "
    "fallback wherever its route cannot run. No choice scores below 1, even if it beats the table's routes. "
    "Where a rival's route was dropped early, its regret is at least the figure shown."
)
_MODEL = (
    "The classifier is a tree that cuts n into bands, each band by batch, and a leaf by state where a "
    "repeated timing confirms that it matters. It minimises lost time plus a price for each rule. The search "
    "keeps the smallest table whose cross-validated regret is within one standard error of the best."
)


def _advice(fit: Fit, warnings: Sequence[str]) -> list[Block]:
    blocks: list[Block] = [Paragraph(text, warning=True) for text in warnings]
    blocks += [Paragraph(sentence) for sentence in summary.advice(fit)]
    for part, heading in figures.EVIDENCE_PARTS.items():
        grid = figures.evidence_grid(fit.tables.values(), part)
        blocks += [Heading(heading), grid] if grid.rows else []
    blocks.append(Paragraph(figures.LEGEND))
    return [*blocks, *(Paragraph(note, warning=True) for note in fit.notes)]


def _rules(fitted: Fitted) -> list[Block]:
    return [
        figures.rules_grid(fitted.entry),
        Paragraph(figures.range_text(fitted.entry)),
        *evidence.flips(fitted),
    ]


def _crossovers(fitted: Fitted) -> list[Block]:
    return [crossovers.picture(fitted) or Paragraph("These rules do not change along batch.")]


def build(fit: Fit, warnings: Sequence[str] = ()) -> Document:
    ordered = sorted(fit.fitted, key=lambda fitted: fitted.contest.kind != THRESHOLDS)

    def each(blocks: Callable[[Fitted], Sequence[Block]]) -> list[Block]:
        return [block for fitted in ordered for block in (Heading(evidence.title(fitted)), *blocks(fitted))]

    ops = ", ".join(dict.fromkeys(fitted.entry.op for fitted in ordered))
    return Document(
        title=f"Routes for {ops} on {' and '.join(dict.fromkeys(m.name for m in fit.run.machines))}",
        banner=summary.banner(fit),
        sections=[
            Section("What to do, and what it gains", _advice(fit, warnings)),
            Section("Thresholds by state", each(_rules)),
            Section("Winners and speed-up", each(lambda fitted: [maps.picture(fitted)])),
            Section("Time at each crossover", each(_crossovers)),
            Section("The handle effect and its cause", handles.blocks(fit.run)),
            Section(
                "Held-out regret",
                [Paragraph(_RIVALS), *each(evidence.held_out), *evidence.several_machines(fit)],
            ),
            Section("Every miss, by its cost", each(evidence.misses)),
            Section("The model", [Paragraph(_MODEL), *each(evidence.model)]),
            Section("Noise, failures and kernels", provenance.quality(fit)),
            Section("Fingerprint, and how to repeat this", provenance.repeat(fit)),
        ],
    )
