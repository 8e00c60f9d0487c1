"""What a fit comes to, in a few sentences. The terminal and the report both give it."""

from __future__ import annotations

from autotune.analysis.timings import CLEAR
from autotune.core.measurements import IMPORTED, REPLAYED
from autotune.core.names import DISPATCH, THRESHOLDS
from autotune.core.table import Table, in_the_worse_state
from autotune.fit.patch import MAX_LOSS, gain_of
from autotune.fit.tables import Fit
from autotune.ops.registry import OPS
from autotune.report import handles, patch, thresholds, upstream
from autotune.report.document import counted, listed, ratio

_MAX_LISTED = 3


def banner(fit: Fit) -> str:
    origins = {machine.origin for machine in fit.run.machines}
    if REPLAYED in origins:
        return "This is a replay of a recorded sweep: every timing here comes from the recording."
    return "Timings were read from a file. This program did not take them." if IMPORTED in origins else ""


def _why_no_patch(fit: Fit) -> str:
    entries = fit.tables[DISPATCH].entries.values()
    if fit.verdicts:
        return "No rules over its own routines are sure to beat stock."
    if not any(entry.evidence["baseline_is_stock"] for entry in entries):
        return "Stock was not timed, so no gain over it is known."
    ops = dict.fromkeys(entry.op for entry in entries)
    if all(op in OPS and OPS[op].patch_through for op in ops):
        others = dict.fromkeys(other for op in ops for other in OPS[op].patch_through)
        return f"It computes {listed(ops)} through {listed(others)}, and chooses a library in those."
    return "Besides stock, no route was timed that it is known to have."


def _for_a_patch(fit: Fit) -> str:
    entries = fit.recommended
    if not (gain := gain_of(entries)):
        return f"There is no table here to patch PyTorch with. {_why_no_patch(fit)}"
    loss = "On no timed shape does it lose as much as 1%."
    if gain.worst_loss >= 1.01:
        loss = f"Its worst loss on any timed shape is {ratio(gain.worst_loss)} ({gain.worst_at})."
    ops = thresholds.some((fitted.entry.op for fitted in entries), "op")
    versions = dict.fromkeys(m.fingerprint["torch"] for m in fit.run.machines if "torch" in m.fingerprint)
    stock = f"stock torch {listed(each.partition('+')[0] for each in versions)}" if versions else "stock"
    return (
        f"To patch PyTorch, use patch.json. With {counted(patch.count_rules(entries), 'rule')} for {ops}, "
        f"it gains {ratio(gain.mean)} over {stock} on "
        f"{gain.shapes:,} held-out shapes (95% interval {patch.interval(gain)}). {loss}"
    )


def _on_thresholds(table: Table) -> str:
    text = "thresholds.json says when MAGMA beats cuSOLVER."
    if moved := [entry.op for entry in table.entries.values() if entry.depends_on_state]:
        text += f" The state moves its rules for {thresholds.some(moved, 'op')}."
    entries = [entry for entry in table.entries.values() if entry.evidence["baseline_is_stock"]]
    losses = (in_the_worse_state(entry.evidence["all_shapes"], "worst_loss") for entry in entries)
    worst = max(filter(None, losses), default=1)
    if worst > MAX_LOSS or any((entry.figure("gain") or 1) * CLEAR < 1 for entry in entries):
        text += f" Do not patch with it: stock mixes the libraries, and beats it by up to {ratio(worst, 1)}."
    return text


def which_table(fit: Fit) -> list[str]:
    """What follows the thresholds and the gain of dispatch.json."""
    sentences = [_for_a_patch(fit), *patch.cautions(fit)]
    return sentences + [_on_thresholds(fit.tables[THRESHOLDS])] * bool(fit.tables[THRESHOLDS].entries)


def advice(fit: Fit) -> list[str]:
    """That, and the findings that the report has in its sections."""
    sentences, selected = which_table(fit), fit.selected
    for machine in fit.run.machines:
        by_op = handles.sentinels_of(selected, machine).values()
        most_felt = sorted(by_op, key=handles.largest_slowdown, reverse=True)[:_MAX_LISTED]
        for verdict in dict.fromkeys(filter(None, map(handles.verdict, most_felt))):
            sentences.append(f"{machine.name}: {verdict}" if len(fit.run.machines) > 1 else verdict)
    return [*sentences, *upstream.verdicts(fit)]
