"""What a fit comes to, in a few sentences and one table. The terminal and the report both open with it."""

from __future__ import annotations

from autotune.core.measurements import IMPORTED, REPLAYED
from autotune.core.names import DISPATCH, IN_PYTORCH, STOCK, THRESHOLDS
from autotune.core.table import Table
from autotune.fit.tables import Fit
from autotune.ops.registry import OPS
from autotune.report import handles, upstream
from autotune.report.document import ratio
from autotune.report.figures import loses_to_baseline


def banner(fit: Fit) -> str:
    origins = {machine.origin for machine in fit.run.machines}
    if REPLAYED in origins:
        return "This is a replay of a recorded sweep: every timing here comes from the recording."
    return "Timings were read from a file. This program did not take them." if IMPORTED in origins else ""


def _gains(table: Table) -> str:
    """Held out where there is such a figure, and in the state where the gain is least."""
    gains = []
    for entry in table.entries.values():
        states = (entry.evidence["held_out"] or entry.evidence["all_shapes"]).values()
        gain = min((figures["gain"] for figures in states if "gain" in figures), default=None)
        gains.append(f"{ratio(gain)} the speed of {entry.baseline} for {entry.op} {entry.dtype}")
    return ", ".join(gains)


def advice(fit: Fit) -> list[str]:
    dispatch, thresholds = fit.tables[DISPATCH], fit.tables[THRESHOLDS]
    sentences = [f"For speed, use dispatch.json: {_gains(dispatch)}."]
    if IN_PYTORCH in fit.options.routes and any(
        op not in OPS or not OPS[op].patch_through for op, _ in dispatch.entries
    ):
        sentences.append(
            "PyTorch has all of its routes: `autotune export DIR/dispatch.json --format cpp` gives a "
            "patch's header."
        )
    if thresholds.entries:
        sentences.append("To choose between cuSOLVER and MAGMA in a PyTorch patch, use thresholds.json.")
    mixed = [e for e in thresholds.entries.values() if e.baseline == STOCK]
    beaten = [
        f"{lost} of {of} {e.op} {e.dtype} shapes"
        for e in mixed
        for lost, of in [loses_to_baseline(e)]
        if lost > of / 10
    ]
    if beaten:
        sentences.append(
            "Do not set the preference by it to gain speed: stock mixes the libraries, and beats the "
            f"preference that it picks on {', '.join(beaten)}."
        )
    for machine in fit.run.machines:
        for verdict in filter(None, map(handles.verdict, handles.sentinels_of(fit.run, machine).values())):
            sentences.append(f"{machine.name}: {verdict}" if len(fit.run.machines) > 1 else verdict)
    if moved := [f"{e.op} {e.dtype}" for e in thresholds.entries.values() if e.depends_on_state]:
        sentences.append(f"The state moves thresholds for {', '.join(moved)}.")
    return [*sentences, *upstream.verdicts(fit)]
