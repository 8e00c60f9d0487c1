"""`autotune compare`."""

from __future__ import annotations

import re
from typing import Annotated, Any

import typer

from autotune import pipeline
from autotune.cli import values
from autotune.cli.printing import complain, print_grid, print_json, say
from autotune.core.measurements import REPLAYED
from autotune.core.names import ANY, STATES
from autotune.errors import UsageError
from autotune.report.document import TextTable, ratio
from autotune.storage.records import decode_box

MOVES_SHOWN = 20


def _limit(text: str) -> float:
    match = re.fullmatch(r"([0-9]{1,6}(?:[.,][0-9]{1,12})?) ?(%|x|×|)", text.strip().lower())
    number = float(match[1].replace(",", ".")) if match else 0.0
    limit = 1 + number / 100 if match and match[2] == "%" else number
    if limit < 1:
        raise UsageError(
            f"--max-regret is '{text:.40}', and a regret is a ratio from 1 up.", "Write it as 1.05 or 5%."
        )
    return limit


def _print_moves(result: dict[str, Any]) -> None:
    moves = [(entry, move) for entry in result["entries"] for move in entry["moved"]]
    moves = sorted(
        ((e, m) for e, m in moves if m["states"] != (ANY,)), key=lambda pair: -(pair[1]["cost"] or 0)
    )
    if not moves:
        say("No threshold has moved.")
        return
    rows = [
        (
            entry["table"], f"{entry['op']} {entry['dtype']}",
            "both" if set(STATES) <= set(move["states"]) else move["states"][0],
            box.n, ", ".join(filter(None, [str(box.batch), box.variant])),
            move["old"], move["new"], move["shapes"], ratio(move["cost"]),
        )
        for entry, move in moves[:MOVES_SHOWN]
        for box in [decode_box(move, entry["op"])]
    ]  # fmt: skip
    say("Where the route has changed, and the old route's time over the new one's there:")
    print_grid(TextTable(("table", "op", "state", "n", "batch", "was", "now", "shapes", "cost"), rows))
    if len(moves) > MOVES_SHOWN:
        say(f"These are the {MOVES_SHOWN} most costly of {len(moves)}. --json has them all.")


def _print_costs(result: dict[str, Any]) -> None:
    if result["regret"] is None:
        say("NEW has no timings for these rules, so the cost of the old table is not known.")
        return
    rows = [
        (
            entry["table"], f"{entry['op']} {entry['dtype']}", state, old["shapes"],
            ratio(old.get("regret"), 3), ratio(old.get("p95")), ratio(old.get("worst")), old["failed"],
            ratio(entry["new"].get(state, {}).get("regret"), 3),
        )
        for entry in result["entries"]
        for state, old in entry["old"].items()
    ]  # fmt: skip
    say("What keeping the old table costs on NEW's timings, to most of which the new table was fitted:")
    print_grid(
        TextTable(("table", "op", "state", "shapes", "regret", "p95", "worst", "fails on", "new table"), rows)
    )


def compare(
    old: Annotated[str, typer.Argument(metavar="OLD", help="A run folder or a table.")],
    new: Annotated[str, typer.Argument(metavar="NEW", help="A run folder, a table or a timings file.")],
    max_regret: Annotated[
        str | None,
        typer.Option(metavar="RATIO", help="Exit 1 if the old table's regret is above this: 1.05, or 5%."),
    ] = None,
    as_json: values.Json = False,
) -> None:
    """Say which thresholds a new driver or torch has moved, and what keeping the old table costs."""
    limit = None if max_regret is None else _limit(max_regret)
    result = pipeline.compare(old, new)
    if limit and result["regret"] is None:
        raise UsageError(f"{new} has no timings to judge the old table by.", "Give the new sweep's folder.")
    passed = not limit or (result["regret"] <= limit and not result["failed"])
    if as_json:
        print_json({**result, "max_regret": limit, "passed": passed})
    else:
        replayed = ["These timings are replayed from a recorded sweep."] * (REPLAYED in result["timings"])
        for note in replayed + result["notes"]:
            say(f"Note: {note}")
        say(
            f"Changed: {'; '.join(result['changes'])}."
            if result["changes"]
            else "The fingerprint is the same."
        )
        for section in (_print_moves, _print_costs):
            say()
            section(result)
    if not passed:
        complain(
            f"The old table takes a route that now fails on {result['failed']} shapes. Use the new one."
            if result["failed"]
            else f"The old table's regret is {result['regret']:.3f}, above {limit:g}. Use the new one."
        )
        raise typer.Exit(1)
