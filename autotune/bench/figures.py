"""What a bench's timings come to."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from statistics import median
from typing import Any

from autotune.analysis.timings import CLEAR, geometric_mean
from autotune.bench.shapes import MODES, SINGLE, WITH_BACKWARD
from autotune.core.names import DEFAULT_OP, STOCK
from autotune.storage.records import decode_problem

CONFIRMING_ROUNDS = 5
PROMISED_S, PROMISED_STOCK_CALLS = 0.05, 3  # what learning one class may cost
Row = Mapping[str, Any]


def _gain(times: Mapping[str, float]) -> float:
    return times["stock"] / times["enabled"]


def apparent_losses(row: Row) -> tuple[str, ...]:
    return tuple(mode for mode, times in row["times_us"].items() if _gain(times) < 1 / CLEAR)


def _settled_times(row: Row, mode: str) -> list[Mapping[str, float]]:
    """Where the first timing was a loss, the later ones. Version 1 has only two, so the first counts too."""
    again = [times[mode] for times in row.get("again_us", ()) if mode in times]
    return again if len(again) >= CONFIRMING_ROUNDS else [row["times_us"][mode], *again]


def settled_gain(row: Row, mode: str = SINGLE) -> float:
    return median(map(_gain, _settled_times(row, mode)))


def mean_gain(rows: Sequence[Row], mode: str = SINGLE) -> float:
    """Of the first timings, since a second try for the losers alone would raise a mean."""
    return geometric_mean(_gain(row["times_us"][mode]) for row in rows)


def _of_mode(rows: Sequence[Row], mode: str) -> dict[str, Any]:
    worst = min(rows, key=lambda row: settled_gain(row, mode))
    return {
        "gain": mean_gain(rows, mode),
        "confirmed_losses": sum(settled_gain(row, mode) < 1 / CLEAR for row in rows),
        "confirmed_under_0.9": sum(settled_gain(row, mode) < 0.9 for row in rows),
        "worst": settled_gain(worst, mode),
        "worst_at": str(decode_problem(worst)),
    }


def _of_op(rows: Sequence[Row]) -> dict[str, Any]:
    """A call that is rerouted is judged by its gain, and one that is passed on by the time added."""
    rerouted = [row for row in rows if row["route"] != STOCK]
    added_us = [
        median(times["enabled"] - times["stock"] for times in _settled_times(row, SINGLE))
        for row in rows
        if row["route"] == STOCK and settled_gain(row) < 0.95
    ]
    worst = min(rerouted, key=settled_gain, default=None)
    return {
        "shapes": len(rows),
        "gain": mean_gain(rows),
        "rerouted": len(rerouted),
        "confirmed_under_0.95": sum(settled_gain(row) < 0.95 for row in rerouted),
        "worst": worst and settled_gain(worst),
        "worst_at": worst and str(decode_problem(worst)),
        "passed_on_under_0.95": len(added_us),
        "most_added_us": max(added_us, default=None),
        "with_backward": _of_mode(rows, WITH_BACKWARD) if WITH_BACKWARD in rows[0]["times_us"] else None,
    }


def _of_lessons(lessons: Sequence[Row]) -> dict[str, Any]:
    shares = [
        each["cost_s"] / (PROMISED_S + PROMISED_STOCK_CALLS * (each["stock_us"] or 0) / 1e6)
        for each in lessons
    ]
    return {
        "classes": len(lessons),
        "median_s": median(each["cost_s"] for each in lessons),
        "cost_s": sum(each["cost_s"] for each in lessons),
        "total_s": sum(each["total_s"] for each in lessons),
        "over_the_promise": sum(share > 1 for share in shares),
        "largest_share_of_the_promise": max(shares),
    }


def _of_peer(rows: Sequence[Row], name: str) -> dict[str, Any]:
    ratios = [
        time / row["times_us"][SINGLE]["enabled"] for row in rows if (time := row["peers_us"].get(name))
    ]
    gain = geometric_mean(ratios) if ratios else None
    return {"shapes": len(ratios), "gain": gain, "ahead_on": sum(ratio > 1 for ratio in ratios)}


def rows_by_op(document: Mapping[str, Any]) -> dict[str, list[Row]]:
    """A function that goes through an op, as `pinv` does, is listed under its own name."""
    by_op = defaultdict(list)
    for row in (*document["shapes"], *document.get("other_ops", ()), *document.get("functions", ())):
        by_op[row.get("through", row["op"])].append(row)
    return by_op


def of(document: Mapping[str, Any]) -> dict[str, Any]:
    rows, by_op = document["shapes"], rows_by_op(document)
    parts = {
        "float32": [row for row in rows if row["dtype"] == "float32"],
        "float64": [row for row in rows if row["dtype"] == "float64"],
        "n up to 32": [row for row in rows if row["n"] <= 32],
        "n from 33": [row for row in rows if row["n"] > 32],
        "workload": document["workload"],
    }
    return {
        "shapes": len(rows),
        "modes": {mode: _of_mode(rows, mode) for mode in MODES if rows},
        "ops": {op: _of_op(own) for op, own in by_op.items()},
        "ops_up_to_n_128": {
            op: _of_op(small)
            for op, own in by_op.items()
            if (small := [row for row in own if row["n"] <= 128])
        },
        "learning": _of_lessons(document["lessons"]) if document.get("lessons") else None,
        "peers_by_op": {
            op: {name: _of_peer(own, name) for name in document["peers"]}
            for op, own in by_op.items()
            if op != DEFAULT_OP and any(row["peers_us"] for row in own)
        },
        "parts": {name: {"shapes": len(own), **_of_mode(own, SINGLE)} for name, own in parts.items() if own},
        "peers": {name: _of_peer(rows, name) for name in document["peers"]},
        "over_the_floor": {
            name: geometric_mean(row["times_us"][SINGLE][name] / row["floor_us"] for row in rows)
            for name in ("stock", "enabled")
            if rows
        },
        "added_by_passing_on_us": {
            op: max(each["added_us"] for each in document["passed_on"] if each["op"] == op)
            for op in dict.fromkeys(each["op"] for each in document["passed_on"])
        },
    }
