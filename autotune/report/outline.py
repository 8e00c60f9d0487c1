"""The report's sections, in the order that a reviewer needs them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from autotune.core.names import THRESHOLDS
from autotune.fit.entries import Fitted
from autotune.fit.tables import Fit
from autotune.report import (
    crossovers,
    evidence,
    figures,
    handles,
    maps,
    options,
    provenance,
    savings,
    summary,
    upstream,
)
from autotune.report.document import Block, Document, Heading, Paragraph, Section

_RIVALS = (
    "These shapes played no part in the search or the fit. A single route or threshold gets the table's "
    "fallback wherever its route cannot run. No choice scores below 1, even if it beats the table's routes. "
    "Where a rival's route was dropped early, its regret is at least the figure shown."
)
_MODEL = (
    "The classifier is a tree that cuts the axes in any order, and parts a leaf by state where a repeated "
    "timing confirms that it matters. It minimises lost time plus a price for each rule. The search keeps "
    "the smallest table whose cross-validated regret is within one standard error of the best."
)
_MODEL_WITH_ESTIMATES = (
    "With axes beyond n and batch, the tree cuts at round values. For those ops, and where "
    "three or more dtypes were timed, a forest first estimates the regrets between the timed shapes from "
    "all dtypes. Its estimates guide the tree, and no figure here comes from them."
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
    grid = figures.rules_grid(fitted.entry)
    return [
        replace(grid, folded_as=f"{len(grid.rows)} rules") if fitted.task.uses_surrogate else grid,
        Paragraph(figures.range_text(fitted.entry)),
        *evidence.flips(fitted),
    ]


def _crossovers(fitted: Fitted) -> list[Block]:
    return [
        crossovers.picture(fitted)
        or Paragraph("These rules do not change along any line of timed batch sizes.")
    ]


def build(fit: Fit, warnings: Sequence[str] = ()) -> Document:
    ordered = sorted(fit.fitted, key=lambda fitted: fitted.task.kind != THRESHOLDS)

    def each(blocks: Callable[[Fitted], Sequence[Block]]) -> list[Block]:
        return [block for fitted in ordered for block in (Heading(evidence.title(fitted)), *blocks(fitted))]

    ops = ", ".join(dict.fromkeys(fitted.entry.op for fitted in ordered))
    filled = [Paragraph(_MODEL_WITH_ESTIMATES)] * any(fitted.task.uses_surrogate for fitted in ordered)
    where_they_apply = [
        Section("Against upstream's rule", upstream.blocks(fit)),
        *options.sections(fit),
    ]
    return Document(
        title=f"Routes for {ops} on {' and '.join(dict.fromkeys(m.name for m in fit.run.machines))}",
        banner=summary.banner(fit),
        sections=[
            Section("What to do, and what it gains", _advice(fit, warnings)),
            *([Section("The workload", savings.blocks(fit))] if fit.run.workload else []),
            Section("Thresholds by state", each(_rules)),
            Section("Winners and speed-up", each(lambda fitted: [maps.picture(fitted)])),
            Section("Time at each crossover", each(_crossovers)),
            Section("The handle effect and its cause", handles.blocks(fit.run)),
            Section(
                "Held-out regret",
                [Paragraph(_RIVALS), *each(evidence.held_out), *evidence.several_machines(fit)],
            ),
            *(section for section in where_they_apply if section.blocks),
            Section("Every miss, by its cost", each(evidence.misses)),
            Section("The model", [Paragraph(_MODEL), *filled, *each(evidence.model)]),
            Section("Noise, failures and kernels", provenance.quality(fit)),
            Section("Fingerprint, and how to repeat this", provenance.repeat(fit)),
        ],
    )
