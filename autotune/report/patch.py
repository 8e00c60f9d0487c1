"""The report's section on the table to patch PyTorch with."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from autotune.core.names import ANY, DISPATCH, PATCH
from autotune.fit import newest_release
from autotune.fit.entries import Fitted
from autotune.fit.patch import Gain, Verdict, gain_of
from autotune.fit.tables import Fit
from autotune.ops.registry import caveats_of
from autotune.report import curves, thresholds
from autotune.report.document import Block, Code, Paragraph, TextTable, counted, ratio

_MAX_UNFOLDED_ROWS = 12
_GAIN_COLUMNS = ("rules", "gain", "95% interval", "worst loss")


def count_rules(entries: Sequence[Fitted]) -> int:
    return sum(len(fitted.entry.rules[ANY]) for fitted in entries)


def interval(gain: Gain) -> str:
    return f"{gain.low:.2f}–{gain.high:.2f}"


def _cells(entries: Sequence[Fitted], gain: Gain | None) -> tuple[object, ...]:
    own = (ratio(gain.mean), interval(gain), ratio(gain.worst_loss)) if gain else "–––"
    return count_rules(entries), *own


def by_entry(verdicts: Sequence[Verdict], folded_as: str = "") -> TextTable:
    rows = [
        (
            f"{verdict.fitted.entry.op} {verdict.fitted.entry.dtype}",
            *_cells([verdict.fitted], verdict.gain),
            f"no: {verdict.why_left_out}" if verdict.why_left_out else "yes",
        )
        for verdict in verdicts
    ]
    return TextTable(("op", *_GAIN_COLUMNS, "in patch.json"), rows, folded_as)


def _by_op(fit: Fit) -> TextTable:
    rows = []
    for op in dict.fromkeys(verdict.fitted.entry.op for verdict in fit.verdicts):
        own = [fitted for fitted in fit.recommended if fitted.entry.op == op]
        rows.append((op, *_cells(own, gain_of(own)), ", ".join(f.entry.dtype for f in own) or "no dtype"))
    return TextTable(("op", *_GAIN_COLUMNS, "in patch.json"), rows)


def _rules(entries: Sequence[Fitted]) -> TextTable:
    rows = [
        (f"{fitted.entry.op} {fitted.entry.dtype}", measured.n, measured.batch, rule.box.variant, rule.route)
        for fitted in entries
        for rule in fitted.entry.rules[ANY]
        for measured in [rule.box & fitted.entry.range.box]
    ]
    kept = [at for at in range(5) if any(row[at] for row in rows)]
    columns, *cells = ([row[at] for at in kept] for row in [("op", "n", "batch", "and", "route"), *rows])
    return TextTable(
        list(map(str, columns)), cells, counted(len(rows), "rule") * (len(rows) > _MAX_UNFOLDED_ROWS)
    )


def cautions(fit: Fit) -> list[str]:
    """What must stand beside the patch's gain."""
    chosen = fit.tables[PATCH].chosen if fit.recommended else ()
    return [*newest_release.sentences(fit.recommended, fit.run.machines), *caveats_of(chosen)]


def figures(fit: Fit) -> dict[str, Any]:
    gain = gain_of(fit.recommended)
    entries = [
        {
            "op": fitted.entry.op,
            "dtype": fitted.entry.dtype,
            "rules": count_rules([fitted]),
            "left_out": verdict.why_left_out,
            "over_stock": verdict.gain and verdict.gain.figures,
            "left_on_newest_release": (left := newest_release.gain_left([fitted])) and asdict(left),
            "knee": fitted.tuned.knee,
            "curve": list(map(vars, fitted.curve)),
        }
        for verdict in fit.verdicts
        for fitted in [verdict.fitted]
    ]
    return {"over_stock": gain and gain.figures, "entries": entries}


def blocks(fit: Fit) -> list[Block]:
    if not fit.verdicts:
        return []
    found: list[Block] = [by_entry(fit.verdicts)]
    if len(fit.verdicts) > _MAX_UNFOLDED_ROWS:
        found = [_by_op(fit), by_entry(fit.verdicts, "The same for each dtype")]
    if fit.recommended:
        found += [
            Paragraph(
                "These rules choose among routines that PyTorch already has, and do not depend on the state. "
                "Every other call stays as it is, and so does any that lies outside the measured range."
            ),
            _rules(fit.recommended),
            Code("autotune export RUN/patch.json --format cpp"),
        ]
    return [*found, curves.picture([v.fitted for v in fit.verdicts], thresholds.cards(fit.tables[DISPATCH]))]
