"""A document as one HTML file that works offline, or as Markdown for a pull request."""

from __future__ import annotations

import base64
import re
from collections.abc import Sequence

import jinja2

from autotune.report.document import Block, Code, Document, Heading, Paragraph, TextTable

# GitHub takes 65,536 characters in a comment.
MAX_MARKDOWN_CHARACTERS = 65_000


def as_html(document: Document) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("autotune.report", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["kind"] = lambda block: type(block).__name__
    environment.filters["base64"] = lambda content: base64.b64encode(content).decode()
    environment.tests["figure"] = lambda cell: bool(re.fullmatch(r"[\d.,]+[×%]?|–", str(cell)))
    return environment.get_template("report.html.jinja").render(document=document)


def _plain(text: object) -> str:
    """Text that Markdown shows as it is: no tags, links, emphasis, cell borders or mentions."""
    escaped = re.sub(r"[\\`*\[\]|~$#!]|(?<![^\W_])_|_(?![^\W_])", lambda match: "\\" + match[0], str(text))
    escaped = escaped.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    return re.sub(r"(@|:(?=//)|www(?=\.))", "\\1\u2060", " ".join(escaped.split()))


def _grid(grid: TextTable, max_folded_rows: int | None) -> str:
    def line(cells: Sequence[object]) -> str:
        return "|" + "|".join(map(_plain, cells)) + "|"

    rows = grid.rows[:max_folded_rows] if grid.folded_as else grid.rows
    if grid.rows and not rows:
        return f"{_plain(grid.folded_as)}: in the HTML report."
    table = "\n".join([line(grid.columns), "|" + "-|" * len(grid.columns), *map(line, rows)])
    if len(rows) < len(grid.rows):
        table += f"\n\nThe first {len(rows)} of {len(grid.rows)} rows. The HTML report has the whole."
    if not grid.folded_as:
        return table
    # Markdown is not read inside <summary>, so backslashes would show.
    title = _plain(grid.folded_as).replace("\\", "")
    return f"<details><summary>{title}</summary>\n\n{table}\n\n</details>"


def _block(block: Block, max_folded_rows: int | None) -> list[str]:
    if isinstance(block, Paragraph):
        return [f"> **Note:** {_plain(block.text)}" if block.warning else _plain(block.text)]
    if isinstance(block, Heading):
        return [f"### {_plain(block.text)}"]
    if isinstance(block, Code) and block.dispensable and max_folded_rows == 0:
        return []
    if isinstance(block, Code):
        fence = "`" * max([3, *(len(run) + 1 for run in re.findall(r"`+", block.text))])
        return [f"{fence}\n{block.text}\n{fence}"]
    return [
        _grid(grid, max_folded_rows) for grid in ([block] if isinstance(block, TextTable) else block.as_text)
    ]


def as_markdown(document: Document) -> str:
    """The long, folded tables are cut as far as it takes to fit into a comment."""
    for max_folded_rows in (None, 100, 60, 40, 30, 20, 10, 5, 0):
        parts = [f"# {_plain(document.title)}"]
        parts += [f"> **{_plain(document.banner)}**"] if document.banner else []
        for section in document.sections:
            parts.append(f"## {_plain(section.title)}")
            parts += [part for block in section.blocks for part in _block(block, max_folded_rows)]
        text = "\n\n".join(parts) + "\n"
        if len(text) <= MAX_MARKDOWN_CHARACTERS:
            break
    return text
