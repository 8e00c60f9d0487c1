"""The report's sections on where the timings came from and how far they can be trusted."""

from __future__ import annotations

from collections import Counter, defaultdict
from statistics import median

from autotune.analysis import libraries, scoring
from autotune.analysis.timings import shapes_of, spread_between_rounds
from autotune.core.measurements import DISTURBED_BECAUSE, DROPPED, IMPORTED, OK, TIMED, Cell, Machine
from autotune.core.table import fit_command
from autotune.fit.tables import Fit
from autotune.report.document import Block, Code, Heading, Paragraph, TextTable


def _noise(cells: list[Cell]) -> list[Block]:
    statuses = Counter(cell.status for cell in cells)
    counts = ", ".join(f"{count:,} {status}" for status, count in statuses.most_common())
    dropped = " A dropped route was stopped early as hopeless, and is at least that slow." * (
        DROPPED in statuses
    )
    within = [
        (scoring.percentile(cell.samples, 0.75) - scoring.percentile(cell.samples, 0.25))
        / median(cell.samples)
        for cell in cells
        if cell.status == OK and len(cell.samples) >= 8
    ]
    between = spread_between_rounds(shapes_of(cells))
    rows = [
        (label, len(values), *(f"{scoring.percentile(values, share):.1%}" for share in (0.5, 0.9)))
        for label, values in (
            ("within one timing (interquartile range)", within),
            ("between two rounds", between),
        )
        if values
    ]
    noise = (
        TextTable(("spread", "cases", "median", "p90"), rows)
        if rows
        else Paragraph("No timing was repeated.")
    )
    return [Paragraph(f"Cells: {counts}.{dropped}"), noise, *_conditions(cells)]


def _conditions(cells: list[Cell]) -> list[Block]:
    references = [cell.reference_us for cell in cells if cell.reference_us]
    if not references:
        return []
    low, middle, high = (scoring.percentile(references, share) for share in (0.1, 0.5, 0.9))
    causes = Counter(cell.disturbed for cell in cells if cell.disturbed).most_common()
    marked = "".join(f" For {count:,} cells {DISTURBED_BECAUSE[cause]}." for cause, count in causes)
    return [
        Paragraph(
            f"The reference shape, timed around every other, took {middle:.0f} µs at the median "
            f"(p10 {low:.0f}, p90 {high:.0f}).{marked or ' No timing was disturbed.'}"
        )
    ]


def _failures(cells: list[Cell], machine: Machine) -> list[Block]:
    rows: list[tuple[object, ...]] = [
        (route, "every shape", why) for route, why in machine.unavailable.items()
    ]
    rows += [
        (c.route, c.problem, f"{c.status}: {c.note}".rstrip(": "))
        for c in (*machine.faults, *cells)
        if c.status not in TIMED
    ]
    if not rows:
        return [Paragraph("No route failed or answered wrongly.")]
    return [TextTable(("route", "where", "what happened"), rows, f"{len(rows)} failures and omissions")]


def _kernels(machine: Machine) -> list[Block]:
    if not machine.traces:
        return [Paragraph("There is no kernel trace for these timings.")]
    dtypes = defaultdict(list)
    for op, route, dtype in dict.fromkeys((t.problem.op, t.route, t.problem.dtype) for t in machine.traces):
        for box, names in libraries.regions(libraries.traces_of(machine.traces, op, dtype, route)):
            dtypes[op, route, box, names].append(dtype)
    rows = [
        (route, f"{op} {', '.join(found)}", str(box.n), str(box.batch), " + ".join(names))
        for (op, route, box, names), found in dtypes.items()
    ]
    names_of = [(route, ", ".join(names)) for route, names in machine.kernels.items()]
    return [
        Paragraph(
            "The libraries whose factoring and solving kernels ran, traced in a process that timed nothing:"
        ),
        TextTable(("route", "op", "traced n", "traced batch", "really runs"), rows),
        TextTable(("route", "kernels"), names_of, "The kernels' names"),
    ]


def quality(fit: Fit) -> list[Block]:
    blocks: list[Block] = []
    for machine in fit.run.machines:
        cells = [cell for cell in fit.run.cells if cell.machine == machine.id]
        blocks += [Heading(machine.name)] if len(fit.run.machines) > 1 else []
        blocks += [*_noise(cells), *_failures(cells, machine), *_kernels(machine)]
    return blocks


def repeat(fit: Fit) -> list[Block]:
    blocks: list[Block] = []
    for machine in fit.run.machines:
        origin = f"read from {machine.command}" if machine.origin == IMPORTED else machine.origin
        blocks.append(TextTable(("machine", machine.id), [("timings", origin), *machine.fingerprint.items()]))
        blocks += [] if machine.origin == IMPORTED else [Code(machine.command)]
    return [
        *blocks,
        Paragraph("To make the same tables again from this folder, RUN:"),
        Code(fit_command(["RUN"], "DIR", fit.options.record)),
    ]
