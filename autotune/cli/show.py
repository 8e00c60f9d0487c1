"""`autotune show`."""

from __future__ import annotations

from autotune.cli import values
from autotune.cli.printing import print_grid, print_json, print_unfolded, say
from autotune.report import figures
from autotune.storage import files, table_file

_MOST_FOLDED = 5000  # rules or figures


def show(path: values.TablePath, as_json: values.Json = False) -> None:
    """Print a table's rules and what it gains."""
    table = table_file.load_table(path)
    if as_json:
        print_json(table_file.to_document(table))
        return
    count = sum(len(rules) for entry in table.entries.values() for rules in entry.rules.values())
    print_rules = print_grid if count <= _MOST_FOLDED else print_unfolded
    for machine in table.machines:
        say(
            f"{machine.origin}: "
            + (", ".join(f"{key} {v}" for key, v in machine.fingerprint.items()) or "no fingerprint")
        )
    for note in table.notes:
        say(note)
    for entry in table.entries.values():
        say()
        say(f"{entry.op} {entry.dtype}. {figures.range_text(entry)}")
        print_rules(figures.rules_grid(entry))
    for part, title in figures.EVIDENCE_PARTS.items():
        with files.decoding(f"The evidence in {path}", "Make the table again with `autotune fit`."):
            grid = figures.evidence_grid(figures.entries_of([table]), part)
        if grid.rows:
            say()
            say(f"{title}:")
            (print_grid if len(grid.rows) <= _MOST_FOLDED else print_unfolded)(grid)
