"""What a tally comes to: where calls went, the problems they posed, and the waits that they hid."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from autotune.core.problem import Problem
from autotune.core.workload import WorkloadItem
from autotune.gpu import outside
from autotune.ops import catalog, stock
from autotune.runtime.tally import Line

MAX_SITES = 20


def outcomes(counts: Counter[Line]) -> list[tuple[str, str, int, str]]:
    """For each op and outcome: the calls, and the commonest problem among them."""
    calls: Counter[tuple[str, str]] = Counter()
    commonest: dict[tuple[str, str], str] = {}
    for line, count in counts.most_common():
        if not line.site:
            key = line.op, f"rerouted to {line.route}" if line.route else f"passed on: {line.reason}"
            calls[key] += count
            commonest.setdefault(key, line.problem.without_op if line.problem else "")
    return [
        (*key, count, commonest[key]) for key, count in sorted(calls.items(), key=lambda i: (i[0][0], -i[1]))
    ]


def items(counts: Counter[Line]) -> list[WorkloadItem]:
    calls: Counter[tuple[Problem, str]] = Counter()
    for line, count in counts.items():
        if line.problem and not line.site:
            calls[line.problem, line.device] += count
    found = [WorkloadItem(problem, count, device) for (problem, device), count in calls.items()]
    return sorted(found, key=lambda item: (-item.calls, item.problem, item.device))


def left_out(counts: Counter[Line]) -> list[str]:
    without_problem = Counter({line: count for line, count in counts.items() if line.problem is None})
    return [
        f"Left out: {count} calls of {op} ({outcome.removeprefix('passed on: ')})."
        for op, outcome, count, _ in outcomes(without_problem)
    ]


def hidden_waits(counts: Counter[Line]) -> Iterator[str]:
    calls: Counter[tuple[str, str]] = Counter()
    build = stock.on_machine(outside.torch_build())
    for line, count in counts.items():
        if line.site and line.problem:
            when = " once a table is on: stock's MAGMA waits too" if build.waits(line.problem) else ""
            calls[line.site, when if line.device == catalog.CUDA else " on a GPU"] += count
    for (site, when), count in calls.most_common(MAX_SITES):
        yield f"{site}: {count} calls of inv wait to check for a singular matrix. inv_ex would not{when}."
    if len(calls) > MAX_SITES:
        yield f"And {len(calls) - MAX_SITES} more such places."
