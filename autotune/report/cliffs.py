"""Stock's cliffs, for the summary and the report."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from autotune.analysis.cliffs import JUMP
from autotune.core.axes import BATCH, Axis, N
from autotune.core.problem import Problem
from autotune.fit.cliff_list import Finding, Ran, Remedy
from autotune.fit.tables import Fit
from autotune.ops.registry import caveats_of
from autotune.report.document import Block, Paragraph, TextTable, counted, microseconds, ratio, shortened

SHOWN = 10  # the others are folded
_NAMED_KERNELS = 2
_METHOD = (
    f"At a jump, stock's time rises between neighbouring shapes by at least {JUMP:g} times what the work "
    "explains. At a fall it drops that far. In a loop, the time for small matrices grows in step with the "
    "batch. Each route's gain is on the slower side."
)


def _where(finding: Finding) -> str:
    cliff, (low, high) = finding.cliff, finding.cliff.place
    if cliff.is_loop:
        sizes = sorted({sighting.low.problem.n for sighting in finding.sightings})
        return f"loop over the batch, seen at n {'–'.join(map(str, dict.fromkeys((sizes[0], sizes[-1]))))}"
    return f"{'jump' if cliff.slow is cliff.high else 'fall'} from {cliff.axis.name} {low} to {high}"


def _example(finding: Finding) -> str:
    """All that its two sides have in common."""
    low, high = finding.cliff.low.problem, finding.cliff.high.problem
    shared = {axis: value for axis, value in low.values.items() if high.values[axis] == value}
    parts: list[str] = [
        low.dtype,
        *(f"{axis.name} {shared.pop(axis)}" for axis in (N, BATCH) if axis in shared),
    ]
    parts += [f"batch {low.batch} and {high.batch}"] * finding.cliff.is_loop
    others: dict[Axis, Any] = shared
    return ", ".join(filter(None, [*parts, Problem("", "", 1, 1, others).variant]))


def _times(finding: Finding) -> str:
    return f"{microseconds(finding.cliff.low.stock_us)} → {microseconds(finding.cliff.high.stock_us)}"


def _kernels(ran: Ran) -> str:
    if ran.launches:
        names = ", ".join(
            shortened(name.rpartition("::")[2], 36) for name, _ in ran.launches[:_NAMED_KERNELS]
        )
        return f"{counted(sum(count for _, count in ran.launches), 'launch')}: {names}"
    if ran.nearest is None:
        return "not traced"
    n, batch = ran.nearest.problem.shape
    return f"{' + '.join(ran.nearest.libraries)}, as traced at n {n}, batch {batch}"


def _library(remedy: Remedy | None) -> str:
    if remedy is None:
        return "none that was timed"
    text = f"{remedy.route} {'removes' if remedy.removes else 'lowers'} it, {ratio(remedy.gain, 1)}"
    return text + ("" if remedy.in_pytorch else " (not in PyTorch)")


def _op(finding: Finding, fit: Fit) -> str:
    on = f" on {fit.run.machine_names()[finding.cliff.machine]}" if len(fit.run.machines) > 1 else ""
    return finding.cliff.low.problem.op + on


def _caveats(findings: Sequence[Finding]) -> list[str]:
    return caveats_of((each.cliff.low.problem.op, each.library.route) for each in findings if each.library)


def lines(fit: Fit) -> list[str]:
    """For the terminal."""
    found = ["The cliffs in stock's time:"]
    for finding in fit.cliffs[:SHOWN]:
        found += [
            f"{_op(finding, fit)}: {_where(finding)}. {_times(finding)} µs ({_example(finding)}).",
            f"  Below: {_kernels(finding.ran[0])}. Above: {_kernels(finding.ran[1])}.",
            f"  Library route: {_library(finding.library)}.",
        ]
    found += _caveats(fit.cliffs[:SHOWN])
    return found + [f"The report has {len(fit.cliffs) - SHOWN} more."] * (len(fit.cliffs) > SHOWN)


def figures(fit: Fit) -> list[dict[str, Any]]:
    return [
        {
            "op": cliff.low.problem.op,
            "machine": cliff.machine,
            "kind": "loop" if cliff.is_loop else "jump",
            "axis": cliff.axis.name,
            "sightings": len(finding.sightings),
            "sides": [
                {**side.problem.record, "stock_us": side.stock_us, "launches": dict(ran.launches)}
                for side, ran in zip((cliff.low, cliff.high), finding.ran, strict=True)
            ],
            "library_route": finding.library and asdict(finding.library),
            "own_kernel": finding.own_kernel and asdict(finding.own_kernel),
        }
        for finding in fit.cliffs
        for cliff in [finding.cliff]
    ]


def _grid(findings: Sequence[Finding], fit: Fit, folded_as: str = "") -> TextTable:
    def row(finding: Finding) -> tuple[str, ...]:
        sides = zip((finding.cliff.low, finding.cliff.high), finding.ran, strict=True)
        ours = f". Our kernel gains {ratio(finding.own_kernel.gain, 1)}" if finding.own_kernel else ""
        return (
            f"{_op(finding, fit)}: {_where(finding)} ({_example(finding)})",
            *(f"{microseconds(side.stock_us)} µs, {_kernels(ran)}" for side, ran in sides),
            _library(finding.library) + ours,
        )

    return TextTable(
        ("cliff", "stock below it", "stock above it", "library route"), [*map(row, findings)], folded_as
    )


def blocks(fit: Fit) -> list[Block]:
    if not fit.cliffs:
        return []
    first, rest = fit.cliffs[:SHOWN], fit.cliffs[SHOWN:]
    launches = {
        side.problem: ", ".join(f"{count} × {name}" for name, count in ran.launches)
        for finding in fit.cliffs
        for side, ran in zip((finding.cliff.low, finding.cliff.high), finding.ran, strict=True)
        if ran.launches
    }
    folded = [
        _grid(rest, fit, counted(len(rest), "more cliff")),
        TextTable(("problem", "launches"), [*launches.items()], "Every kernel, by the time that it took"),
    ]
    cautions = [Paragraph(text, warning=True) for text in _caveats(fit.cliffs)]
    return [Paragraph(_METHOD), _grid(first, fit), *cautions, *(grid for grid in folded if grid.rows)]
