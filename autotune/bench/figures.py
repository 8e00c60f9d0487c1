"""What a bench's timings come to."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from statistics import median
from typing import Any

from autotune.analysis.timings import CLEAR, geometric_mean
from autotune.bench.shapes import MODES, SINGLE
from autotune.storage.records import decode_problem

Row = Mapping[str, Any]


def _gain(times: Mapping[str, float]) -> float:
    return times["stock"] / times["enabled"]


def apparent_losses(row: Row) -> tuple[str, ...]:
    return tuple(mode for mode, times in row["times_us"].items() if _gain(times) < 1 / CLEAR)


def settled_gain(row: Row, mode: str = SINGLE) -> float:
    """The median of three timings where the first was a loss."""
    return median(
        _gain(times[mode]) for times in (row["times_us"], *row.get("again_us", ())) if mode in times
    )


def _of_mode(rows: Sequence[Row], mode: str) -> dict[str, Any]:
    worst = min(rows, key=lambda row: settled_gain(row, mode))
    return {
        # Of the first timings, since a second try for the losers alone would raise a mean.
        "gain": geometric_mean(_gain(row["times_us"][mode]) for row in rows),
        "confirmed_losses": sum(settled_gain(row, mode) < 1 / CLEAR for row in rows),
        "confirmed_under_0.9": sum(settled_gain(row, mode) < 0.9 for row in rows),
        "worst": settled_gain(worst, mode),
        "worst_at": str(decode_problem(worst)),
    }


def _of_peer(rows: Sequence[Row], name: str) -> dict[str, Any]:
    ratios = [
        time / row["times_us"][SINGLE]["enabled"] for row in rows if (time := row["peers_us"].get(name))
    ]
    gain = geometric_mean(ratios) if ratios else None
    return {"shapes": len(ratios), "gain": gain, "ahead_on": sum(ratio > 1 for ratio in ratios)}


def of(document: Mapping[str, Any]) -> dict[str, Any]:
    rows = document["shapes"]
    parts = {
        "float32": [row for row in rows if row["dtype"] == "float32"],
        "float64": [row for row in rows if row["dtype"] == "float64"],
        "n up to 32": [row for row in rows if row["n"] <= 32],
        "n from 33": [row for row in rows if row["n"] > 32],
        "workload": document["workload"],
    }
    return {
        "shapes": len(rows),
        "modes": {mode: _of_mode(rows, mode) for mode in MODES},
        "parts": {name: {"shapes": len(own), **_of_mode(own, SINGLE)} for name, own in parts.items() if own},
        "peers": {name: _of_peer(rows, name) for name in document["peers"]},
        "over_the_floor": {
            name: geometric_mean(row["times_us"][SINGLE][name] / row["floor_us"] for row in rows)
            for name in ("stock", "enabled")
        },
        "added_by_passing_on_us": {
            op: max(each["added_us"] for each in document["passed_on"] if each["op"] == op)
            for op in dict.fromkeys(each["op"] for each in document["passed_on"])
        },
    }
