"""What a fit comes to, in a few sentences. The terminal and the report both give it."""

from __future__ import annotations

from collections.abc import Iterable

from autotune.analysis.timings import CLEAR, geometric_mean
from autotune.core.measurements import IMPORTED, REPLAYED
from autotune.core.names import DISPATCH, THRESHOLDS
from autotune.core.table import Table, in_the_worse_state
from autotune.fit.patch import MAX_LOSS, gain_of
from autotune.fit.tables import Fit
from autotune.ops.registry import OPS
from autotune.report import handles, patch, upstream
from autotune.report.document import counted, listed, ratio

_MAX_LISTED = 3


def banner(fit: Fit) -> str:
    origins = {machine.origin for machine in fit.run.machines}
    if REPLAYED in origins:
        return "This is a replay of a recorded sweep: every timing here comes from the recording."
    return "Timings were read from a file. This program did not take them." if IMPORTED in origins else ""


def _gains(table: Table) -> dict[str, float]:
    gains = {f"{entry.op} {entry.dtype}": entry.figure("gain") for entry in table.entries.values()}
    return {name: gain for name, gain in gains.items() if gain}


def _some(names: Iterable[str], noun: str) -> str:
    names = list(dict.fromkeys(names))
    return listed(names) if len(names) <= _MAX_LISTED else counted(len(names), noun)


def _why_no_patch(fit: Fit) -> str:
    entries = fit.tables[DISPATCH].entries.values()
    if fit.verdicts:
        return "No rules over its own routines are sure to beat stock."
    if not any(entry.evidence["baseline_is_stock"] for entry in entries):
        return "Stock was not timed, so no gain over it is known."
    ops = dict.fromkeys(entry.op for entry in entries)
    if all(op in OPS and OPS[op].patch_through for op in ops):
        others = dict.fromkeys(other for op in ops for other in OPS[op].patch_through)
        return f"It makes no choice in {listed(ops)} as such, but in {listed(others)}."
    return "Besides stock, no route was timed that it is known to have."


def _for_a_patch(fit: Fit) -> str:
    entries = fit.recommended
    if not (gain := gain_of(entries)):
        return f"There is no table here to patch PyTorch with. {_why_no_patch(fit)}"
    loss = "On no timed shape does it lose as much as 1%."
    if gain.worst_loss >= 1.01:
        loss = f"Its worst loss on any timed shape is {ratio(gain.worst_loss)} ({gain.worst_at})."
    return (
        f"To patch PyTorch, use patch.json. With {counted(patch.count_rules(entries), 'rule')} for "
        f"{_some((fitted.entry.op for fitted in entries), 'op')}, it gains {ratio(gain.mean)} over stock on "
        f"{gain.shapes:,} held-out shapes (95% interval {patch.interval(gain)}). {loss}"
    )


def gains_speed(fit: Fit) -> bool:
    gains = _gains(fit.tables[DISPATCH]).values()
    return bool(gains) and geometric_mean(gains) > 1


def _for_speed(fit: Fit) -> str:
    table = fit.tables[DISPATCH]
    gains, baseline = _gains(table), listed(dict.fromkeys(e.baseline for e in table.entries.values()))
    if not gains_speed(fit):
        return f"dispatch.json gains nothing over {baseline}."
    named = (
        list(gains) if len(gains) <= _MAX_LISTED else [f(gains, key=gains.__getitem__) for f in (min, max)]
    )
    each = [f"{ratio(gains[name])} for {name}" for name in named]
    span = listed(each) if len(gains) <= _MAX_LISTED else f"between {listed(each)}"
    losers = [name for name, gain in gains.items() if gain * CLEAR < 1]
    loss = f" It loses for {_some(losers, 'entry')}." * bool(losers)
    return f"For speed, use dispatch.json. Over {baseline} it gains {span}.{loss}"


def _on_thresholds(table: Table) -> str:
    text = "thresholds.json says when MAGMA beats cuSOLVER."
    if moved := [entry.op for entry in table.entries.values() if entry.depends_on_state]:
        text += f" The state moves its rules for {_some(moved, 'op')}."
    entries = [entry for entry in table.entries.values() if entry.evidence["baseline_is_stock"]]
    losses = (in_the_worse_state(entry.evidence["all_shapes"], "worst_loss") for entry in entries)
    worst = max(filter(None, losses), default=1)
    if worst > MAX_LOSS or any((entry.figure("gain") or 1) * CLEAR < 1 for entry in entries):
        text += f" Do not patch with it: stock mixes the libraries, and beats it by up to {ratio(worst, 1)}."
    return text


def answer(fit: Fit) -> list[str]:
    """Which table to use for what."""
    sentences = [_for_a_patch(fit), _for_speed(fit)][:: 1 if fit.recommended else -1]
    return sentences + [_on_thresholds(fit.tables[THRESHOLDS])] * bool(fit.tables[THRESHOLDS].entries)


def advice(fit: Fit) -> list[str]:
    """The answer, and the findings that the report has in its sections."""
    sentences, selected = answer(fit), fit.selected
    for machine in fit.run.machines:
        by_op = handles.sentinels_of(selected, machine).values()
        most_felt = sorted(by_op, key=handles.largest_slowdown, reverse=True)[:_MAX_LISTED]
        for verdict in dict.fromkeys(filter(None, map(handles.verdict, most_felt))):
            sentences.append(f"{machine.name}: {verdict}" if len(fit.run.machines) > 1 else verdict)
    return [*sentences, *upstream.verdicts(fit)]
