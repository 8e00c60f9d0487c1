"""A document as one HTML file that works offline, or as Markdown for a pull request."""

from __future__ import annotations

import base64
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain

import jinja2
import joblib

from autotune.fit import parallel
from autotune.report.document import (
    Block,
    Code,
    Document,
    Fold,
    Heading,
    Paragraph,
    Picture,
    Terms,
    TextTable,
)

_WORTH_PROCESSES = 20  # pictures
# GitHub takes 65,536 characters in a comment.
MAX_MARKDOWN_CHARACTERS = 65_000
# The most rows of a folded table, and the most folds around anything. Each step leaves more out.
_CUTS = (*((rows, 3) for rows in (None, 100, 60, 40, 30, 20, 10)), (20, 1), (5, 1), (0, 1), (5, 0), (0, 0))


def _pictures(blocks: Iterable[Block]) -> Iterator[Picture]:
    for block in blocks:
        if isinstance(block, Fold):
            yield from _pictures(block.blocks)
        elif isinstance(block, Picture):
            yield block


def as_html(document: Document) -> str:
    pictures = list(_pictures(chain(document.opening, *(section.blocks for section in document.sections))))
    pool = parallel.pool(parallel.jobs_for_many() if len(pictures) >= _WORTH_PROCESSES else 1)
    drawn = dict(zip(map(id, pictures), pool(joblib.delayed(each.draw)() for each in pictures), strict=True))
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("autotune.report", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["kind"] = lambda block: type(block).__name__
    environment.filters["base64"] = lambda picture: base64.b64encode(drawn[id(picture)]).decode()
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
    return _folded(grid.folded_as, table) if grid.folded_as else table


def _folded(title: str, content: str) -> str:
    # Markdown is not read inside <summary>, so backslashes would show.
    summary = _plain(title).replace("\\", "")
    return f"<details><summary>{summary}</summary>\n\n{content}\n\n</details>"


def _block(block: Block, max_folded_rows: int | None, max_depth: int) -> list[str]:
    if isinstance(block, Fold):
        if not max_depth:
            return []
        inner = _blocks(block.blocks, max_folded_rows, max_depth - 1)
        return [_folded(block.title, inner)] if inner else []
    if isinstance(block, Terms):
        return ["\n".join(f"- **{_plain(word)}.** {_plain(text)}" for word, text in block.meanings.items())]
    if isinstance(block, Paragraph):
        return [f"> **Note:** {_plain(block.text)}" if block.warning else _plain(block.text)]
    if isinstance(block, Heading):
        return [f"### {_plain(block.text)}"]
    if isinstance(block, Code):
        fence = "`" * max([3, *(len(run) + 1 for run in re.findall(r"`+", block.text))])
        return [f"{fence}\n{block.text}\n{fence}"]
    return [
        _grid(grid, max_folded_rows) for grid in ([block] if isinstance(block, TextTable) else block.as_text)
    ]


def _blocks(blocks: Sequence[Block], max_folded_rows: int | None, max_depth: int) -> str:
    return "\n\n".join(part for block in blocks for part in _block(block, max_folded_rows, max_depth))


def as_markdown(document: Document) -> str:
    """What is folded is cut as far as it takes to fit into a comment."""
    for cut in _CUTS:
        parts = [f"# {_plain(document.title)}"]
        parts += [f"> **{_plain(document.banner)}**"] if document.banner else []
        parts.append(_blocks(document.opening, *cut))
        for section in document.sections:
            if content := _blocks(section.blocks, *cut):
                parts += [f"## {_plain(section.title)}", content]
        parts += ["The HTML report has the further evidence that did not fit here."] * (cut[1] < _CUTS[0][1])
        text = "\n\n".join(parts) + "\n"
        if len(text) <= MAX_MARKDOWN_CHARACTERS:
            break
    return text
