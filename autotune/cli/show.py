"""`autotune show`."""

from __future__ import annotations

from contextlib import suppress
from pathlib import Path

from autotune.cli import values
from autotune.cli.printing import print_blocks, print_json, say
from autotune.core.measurements import REPLAYED
from autotune.core.names import DISPATCH, THRESHOLDS
from autotune.core.table import Table
from autotune.errors import FileError
from autotune.report import figures, thresholds
from autotune.storage import files, shipped, table_file

_MOST_FOLDED = 5000  # rules or figures


def _beside(path: Path, table: Table, kind: str) -> Table | None:
    """The table of that kind from the same fit."""
    if table.kind == kind:
        return table
    place = shipped.table_at(path)
    with suppress(FileError):
        other = table_file.load_table((place if place.is_dir() else place.parent) / f"{kind}.json")
        return other if (other.kind, other.machines) == (kind, table.machines) else None
    return None


def _print_answer(path: Path, table: Table, *, folds: bool) -> None:
    if any(machine.origin == REPLAYED for machine in table.machines):
        say("This is from a replay of recorded timings.")
    for doubt in table.doubts:
        say(doubt)
    of_libraries = (
        _beside(path, table, THRESHOLDS) if table.kind == THRESHOLDS or not path.is_file() else None
    )
    print_blocks(thresholds.answer(of_libraries, _beside(path, table, DISPATCH)), folds=folds)
    for entries in [*thresholds.by_op(table).values()][1:] if table.kind == THRESHOLDS else ():
        say()
        print_blocks(thresholds.for_op(table, entries), folds=folds)
    say()


def show(path: values.TablePath, as_json: values.Json = False) -> None:
    """Print when MAGMA beats cuSOLVER, and then a table's rules and evidence."""
    table = table_file.load_table(path)
    if as_json:
        print_json(table_file.to_document(table))
        return
    entries = thresholds.in_order(table.entries.values())
    folds = sum(len(rules) for entry in entries for rules in entry.rules.values()) <= _MOST_FOLDED
    with files.decoding(f"The evidence in {path}", "Make the table again with `autotune fit`."):
        parts = figures.EVIDENCE_PARTS.items()
        grids = {title: figures.evidence_grid([(table.kind, e) for e in entries], p) for p, title in parts}
        if table.kind in (THRESHOLDS, DISPATCH) and not table.for_any_card:
            _print_answer(path, table, folds=folds)
    for entry in entries:
        say(f"{entry.op} {entry.dtype}. {figures.range_text(entry)}")
        print_blocks([figures.rules_grid(entry)], folds=folds)
        say()
    for title, grid in grids.items():
        if grid.rows:
            say(f"{title}:")
            print_blocks([grid], folds=len(grid.rows) <= _MOST_FOLDED)
            say()
    for note in table.notes:
        say(note)
    described = ((m.origin, ", ".join(map(" ".join, m.fingerprint.items()))) for m in table.machines)
    for origin, fingerprint in dict.fromkeys(described):
        say(f"{origin}: {fingerprint or 'no fingerprint'}")
