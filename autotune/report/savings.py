"""What a table should save the workload that it was swept for."""

from __future__ import annotations

from typing import Any

from autotune.catalog import DISPATCH
from autotune.fit import demands
from autotune.fit.tables import Fit
from autotune.report.document import Block, Grid, Paragraph, microseconds, ratio

MOST_ROWS = 40


def _savings(fit: Fit) -> list[demands.Saving]:
    contests = [fitted.contest for fitted in fit.fitted if fitted.contest.kind == DISPATCH]
    return demands.savings(fit.tables[DISPATCH], contests, fit.run) if fit.run.workload else []


def _totals_s(found: list[demands.Saving]) -> tuple[float, float]:
    """On stock, and with the table on."""
    return sum(s.totals_us[0] for s in found) / 1e6, sum(s.totals_us[1] for s in found) / 1e6


def figures(fit: Fit) -> dict[str, Any]:
    found = _savings(fit)
    stock, enabled = _totals_s(found)
    problems = [
        {
            **s.demand.problem.record, "part_of": s.demand.part_of or None, "calls": s.demand.calls,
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
            f"and {demands.OVERHEAD_US:g} µs added to each for the rerouting."
        )
    if timed and saved <= 0:
        sentences.append("This workload is better left on stock.")
    if untimed := len(found) - len(timed):
        sentences.append(
            f"{untimed} of {len(found)} problems were not timed, and count for nothing: they were past the "
            "budget, the size limit or the device's memory, or not in the recording."
        )
    if any(saving.demand.part_of for saving in timed):
        sentences.append("`linalg.solve` is not rerouted. To gain there, call `lu_factor` and `lu_solve`.")
    rows = [
        (
            f"{s.demand.problem}" + (f" (in {s.demand.part_of})" if s.demand.part_of else ""),
            s.demand.calls, f"{s.totals_us[0] / 1e6 / stock:.1%}", s.route, microseconds(s.stock_us),
            microseconds(s.enabled_us), ratio(s.totals_us[0] / s.totals_us[1]),
        )
        for s in timed[:MOST_ROWS]
    ]  # fmt: skip
    grid = Grid(("problem", "calls", "share", "route", "stock µs", "enabled µs", "gain"), rows)
    return [*([grid] if rows else []), *map(Paragraph, sentences)]
