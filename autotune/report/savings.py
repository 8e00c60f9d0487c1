"""What a table should save the workload that it was swept for."""

from __future__ import annotations

from typing import Any

from autotune.core.names import DISPATCH
from autotune.fit import workload
from autotune.fit.tables import Fit
from autotune.report.document import Block, Paragraph, TextTable, microseconds, ratio

MAX_ROWS = 40


def _savings(fit: Fit) -> list[workload.Saving]:
    tasks = [fitted.task for fitted in fit.fitted if fitted.task.kind == DISPATCH]
    return workload.savings(fit.tables[DISPATCH], tasks, fit.run) if fit.run.workload else []


def _totals_s(found: list[workload.Saving]) -> tuple[float, float]:
    """On stock, and with the table on."""
    return sum(s.totals_us[0] for s in found) / 1e6, sum(s.totals_us[1] for s in found) / 1e6


def figures(fit: Fit) -> dict[str, Any]:
    found = _savings(fit)
    stock, enabled = _totals_s(found)
    problems = [
        {
            **s.item.problem.record, "part_of": s.item.part_of or None, "calls": s.item.calls,
            "route": s.route, "stock_us": s.stock_us, "enabled_us": s.enabled_us,
        }
        for s in found
    ]  # fmt: skip
    return {
        "stock_s": stock,
        "enabled_s": enabled,
        "expected_saving_s": stock - enabled,
        "problems": problems,
    }


def blocks(fit: Fit) -> list[Block]:
    found = _savings(fit)
    if not found:
        return []
    timed, (stock, enabled) = [saving for saving in found if saving.stock_us], _totals_s(found)
    saved = stock - enabled
    sentences = []
    if timed:
        sentences.append(
            f"Expected saving: {saved * 1e3:,.1f} ms of the {stock * 1e3:,.1f} ms that the workload spends "
            f"in these calls ({saved / stock:.0%}). That is for the fast state, with each call waited for, "
            f"and {workload.OVERHEAD_US:g} µs added to each for the rerouting."
        )
    if timed and saved <= 0:
        sentences.append("This workload is better left on stock.")
    if untimed := len(found) - len(timed):
        sentences.append(
            f"{untimed} of {len(found)} problems were not timed, and count for nothing: they were past the "
            "budget, the size limit or the device's memory, or not in the recording."
        )
    for whole in sorted({saving.item.part_of for saving in found} - {""}):
        parts = " and ".join(sorted({f"`{s.item.problem.op}`" for s in found if s.item.part_of == whole}))
        sentences.append(
            f"This run timed `{whole}` as its parts, {parts}. Sweep again to tune it as a whole."
        )
    rows = [
        (
            f"{s.item.problem}" + (f" (in {s.item.part_of})" if s.item.part_of else ""),
            s.item.calls, f"{s.totals_us[0] / 1e6 / stock:.1%}", s.route, microseconds(s.stock_us),
            microseconds(s.enabled_us), ratio(s.totals_us[0] / s.totals_us[1]),
        )
        for s in timed[:MAX_ROWS]
    ]  # fmt: skip
    grid = TextTable(("problem", "calls", "share", "route", "stock µs", "enabled µs", "gain"), rows)
    return [*([grid] if rows else []), *map(Paragraph, sentences)]
