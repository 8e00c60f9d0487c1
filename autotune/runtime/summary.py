"""What a tally comes to: where calls went, what was learnt, and the waits that they hid."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping

from autotune.core.names import CUDA
from autotune.gpu import outside
from autotune.ops import stock
from autotune.ops.registry import OPS
from autotune.runtime.tally import Line

MAX_SITES = 20


def outcomes(counts: Counter[Line]) -> list[tuple[str, str, int, str]]:
    """For each op and outcome: the calls, and the commonest problem among them."""
    calls: Counter[tuple[str, str]] = Counter()
    commonest: dict[tuple[str, str], str] = {}
    for line, count in counts.most_common():
        if line.is_outcome:
            key = line.op, f"rerouted to {line.route}" if line.route else f"passed on: {line.reason}"
            calls[key] += count
            commonest.setdefault(key, line.problem.without_op if line.problem else "")
    return [(*key, count, commonest[key]) for key, count in _by_op(calls)]


def _by_op(calls: Counter[tuple[str, str]]) -> list[tuple[tuple[str, str], int]]:
    """The commonest first within each op, which is the first part of a key."""
    return sorted(calls.items(), key=lambda item: (item[0][0], -item[1]))


def settings(counts: Counter[Line]) -> list[str]:
    """Those under which the program made calls. Its own `enable` may have changed the command's."""
    return list(dict.fromkeys(line.setting for line in counts if line.setting))


def learning(counts: Counter[Line], seconds: Mapping[Line, float]) -> str | None:
    lessons = [line for line in counts if line.is_lesson]
    if not lessons:
        return None
    total_s = sum(seconds[line] for line in lessons)
    return f"Learning took {total_s:.2f} s, compiling included. Classes learnt: {len(lessons)}."


def hidden_waits(counts: Counter[Line]) -> Iterator[str]:
    calls: Counter[tuple[str, str, str]] = Counter()
    build = stock.on_machine(outside.torch_build())
    for line, count in counts.items():
        if line.site and line.problem and not line.inputs:
            when = " once a table is on: stock's MAGMA waits too" if build.waits(line.problem) else ""
            calls[line.site, line.op, when if line.device == CUDA else " on a GPU"] += count
    for (site, op, when), count in calls.most_common(MAX_SITES):
        if wait := OPS[op].hidden_wait:
            advice = f"{op}_ex would not{when}."
            calls_wait = f"{count} calls of {op} wait" if count > 1 else f"a call of {op} waits"
            yield f"{site}: {calls_wait} to check for {wait.looks_for}. {advice}"
    if len(calls) > MAX_SITES:
        yield f"And {len(calls) - MAX_SITES} more such places."
