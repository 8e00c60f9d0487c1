"""Terminal output. Names from users' files are printed as text, never as markup or control codes."""

from __future__ import annotations

import json
import os
import re
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from rich import box, progress
from rich.console import Console
from rich.table import Table
from rich.text import Text

from autotune.report.document import Block, Paragraph, TextTable
from autotune.storage import files

_CONTROL_CODES = re.compile(r"[\x00-\x1f\x7f-\x9f]")
_WIDEST_PADDING = 40


def _plain(value: object) -> str:
    return _CONTROL_CODES.sub(" ", str(value))


def _text(value: object) -> Text:
    return Text(_plain(value))


def say(line: object = "") -> None:
    print(_plain(line))


def complain(line: object) -> None:
    print(_plain(line), file=sys.stderr, flush=True)


def _is_stdout(path: Path) -> bool:
    """As /dev/stdout is. Replacing the file behind it would lose what the shell has put there."""
    with suppress(OSError):
        return os.path.samestat(path.stat(), os.fstat(sys.stdout.fileno()))
    return False


def print_or_write(text: str, out: Path | None) -> None:
    """A whole document: to stdout, or to a file whose path is then printed."""
    if out is None or _is_stdout(out):
        print(text, end="")
    else:
        files.replace(out, text.encode(errors="replace"))
        say(out)


def print_json(document: Any) -> None:
    print(json.dumps(document, indent=2))


def print_unfolded(grid: TextTable) -> None:
    """For very many rows, which `print_grid` would take minutes to fit to the terminal."""
    rows = [[*map(_plain, row)] for row in (grid.columns, *grid.rows)]
    widths = [min(max(map(len, column)), _WIDEST_PADDING) for column in zip(*rows, strict=True)]
    print("\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows))


def print_grid(grid: TextTable, *, stderr: bool = False) -> None:
    table = Table(
        box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, collapse_padding=True, padding=(0, 1, 0, 0)
    )
    for column in grid.columns:
        table.add_column(_text(column), overflow="fold")
    for row in grid.rows:
        table.add_row(*map(_text, row))
    Console(width=None if (sys.stderr if stderr else sys.stdout).isatty() else 200, stderr=stderr).print(
        table
    )


def print_blocks(blocks: Iterable[Block], *, folds: bool = True) -> None:
    """A report's paragraphs and tables."""
    for block in blocks:
        if isinstance(block, TextTable):
            (print_grid if folds else print_unfolded)(block)
        elif isinstance(block, Paragraph):
            say(block.text)


class _Clock(progress.ProgressColumn):
    """A bar that fills with the budget, since the planner fits the work to the time."""

    def __init__(self, started: float, budget_s: float) -> None:
        super().__init__()
        self._started, self._budget_s = started, budget_s

    def left(self) -> str:
        minutes, seconds = divmod(max(0, round(self._budget_s - (time.monotonic() - self._started))), 60)
        return f"{minutes}:{seconds:02} left at most"

    def render(self, task: progress.Task) -> Text:
        task.completed = min(1.0, (time.monotonic() - self._started) / self._budget_s)
        return Text(self.left())


@contextmanager
def stages(started: float = 0.0, budget_s: float | None = None) -> Iterator[Callable[[str], None]]:
    """Yields a function that names the current stage: on a bar in a terminal, a line each in a log."""
    console = Console(stderr=True)
    clock = _Clock(started, budget_s) if budget_s else None
    if not console.is_terminal:
        yield lambda stage: complain(f"{stage} ({clock.left()})" if clock else stage)
        return
    columns = [
        progress.BarColumn(),
        clock or progress.TimeElapsedColumn(),
        progress.TextColumn("{task.description}"),
    ]
    with progress.Progress(*columns, console=console, transient=True, refresh_per_second=2) as bar:
        task = bar.add_task("starting", total=1 if clock else None)
        yield lambda stage: bar.update(task, description=stage)
