"""What a fit comes to, in a few sentences and one table. The terminal and the report both open with it."""

from __future__ import annotations

from autotune.fit.contest import DISPATCH, THRESHOLDS
from autotune.fit.tables import Fit
from autotune.measurements import IMPORTED, REPLAYED
from autotune.report import handles
from autotune.report.figures import loses_to_baseline


def banner(fit: Fit) -> str:
    origins = {machine.origin for machine in fit.run.machines}
    if REPLAYED in origins:
        return "This is a replay of a recorded sweep. No figure here was timed on the machine that made it."
    return "Timings were read from a file. This program did not take them." if IMPORTED in origins else ""


def advice(fit: Fit) -> list[str]:
    sentences = []
    for machine in fit.run.machines:
        if verdict := handles.verdict(handles.sentinels_of(fit.run, machine)):
            sentences.append(f"{machine.name}: {verdict}" if len(fit.run.machines) > 1 else verdict)
    thresholds = list(fit.tables[THRESHOLDS].entries.values())
    if moved := [f"{entry.op} {entry.dtype}" for entry in thresholds if entry.depends_on_state]:
        sentences.append(f"The state moves thresholds for {', '.join(moved)}.")
    if fit.tables[DISPATCH].entries:
        sentences.append("For speed, use dispatch.json: it has the fastest route for each shape.")
    if thresholds:
        sentences.append("To choose between cuSOLVER and MAGMA in a PyTorch patch, use thresholds.json.")
    for entry in thresholds:
        losses, shapes = loses_to_baseline(entry)
        if entry.baseline not in entry.routes and losses > shapes / 10:
            sentences.append(
                f"It is no way to speed up {entry.op} {entry.dtype}: {entry.baseline} mixes the libraries, "
                f"and beats the preference it picks on {losses} of {shapes} shapes."
            )
    return sentences
