"""What the host adds to a small call: a backward pass, a new batch size, passing on, and `enable`.

python benchmarks/host_costs.py needs a GPU. With AUTOTUNE_EXECUTOR=python it times the executor in Python.
"""

from __future__ import annotations

import functools
import random
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from statistics import mean, median
from typing import Any

import psutil
import torch

import autotune
from autotune.bench.shapes import SINGLE, WITH_BACKWARD
from autotune.bench.worker import call_in
from autotune.core.axes import NRHS
from autotune.core.boxes import Box
from autotune.core.spans import Span
from autotune.measure.timer import Timer
from autotune.native import library
from autotune.ops import checking
from autotune.ops.registry import OPS

PAIRS, MANY_SHAPES = 60, 1_000_000
# Stock takes so long in the other ops that the host's share does not show.
QUICK = [name for name, op in OPS.items() if not op.bench_bounds]
SQUARE = [name for name in QUICK if OPS[name].bench_setting is None]
timer = Timer(torch.cuda.synchronize)


def given_for(op: str, batch: int = 64, n: int = 6) -> tuple[Any, ...]:
    return checking.make_input(OPS[op].problem("float32", n, batch, {NRHS: 1}), torch.device("cuda"), 0)


def once_us(call: Callable[[], object]) -> float:
    started = time.perf_counter()
    call()
    timer.wait()
    return 1e6 * (time.perf_counter() - started)


def in_turns(call: Callable[[], object], **settings: Any) -> Iterator[tuple[float, float]]:
    """Stock's time, and the time with the tables on. Both sides switch, since that empties the caches."""

    def side(is_on: bool) -> float:
        autotune.enable(learn=False, **settings)
        if not is_on:
            autotune.disable()
        timer.turn(call)
        return median(timer.turn(call) + timer.turn(call))

    for pair in range(PAIRS):
        times = {is_on: side(is_on) for is_on in (bool(pair % 2), not pair % 2)}
        yield times[False], times[True]


def print_gains() -> None:
    matrices = given_for("cholesky")
    calls: dict[str, Callable[[], object]] = {op: call_in(SINGLE, op, given_for(op)) for op in SQUARE}
    leaf = matrices[0].requires_grad_()
    calls["linalg.cholesky with backward"] = lambda: torch.autograd.grad(
        torch.linalg.cholesky(leaf), leaf, leaf
    )
    calls["linalg.inv"] = functools.partial(torch.linalg.inv, leaf.detach())
    for name, call in calls.items():
        for errors in ("now", "deferred") if "." in name else ("now",):
            pairs = list(in_turns(call, errors=errors))
            print(
                f"{name}, 64×6×6, errors {errors}: {median(on for _, on in pairs):.1f} µs,",
                f"a gain of {median(off / on for off, on in pairs):.2f}",
            )


def print_passing_on() -> None:
    """With the rules cut down to long batches, so that every op is taken over and these calls go to stock."""
    table, long = autotune.load_table("portable"), Box(Span(), Span(4096))
    entries = {
        pair: replace(
            entry,
            rules={
                state: tuple(replace(r, box=r.box & long) for r in rules if r.box.meets(long))
                for state, rules in entry.rules.items()
            },
        )
        for pair, entry in table.entries.items()
    }
    table = replace(table, entries=entries)
    for op in QUICK:
        figures = []
        for mode in (SINGLE, *[WITH_BACKWARD] * (op in SQUARE and op != "lu_solve")):
            # Waking autograd's thread varies by more than all that is added here.
            with torch.autograd.set_multithreading_enabled(False):
                pairs = list(in_turns(call_in(mode, op, given_for(op, 4)), table=table))
            added = median(on - off for off, on in pairs)
            figures.append(f"{mode}: {added:+.1f} µs on {median(off for off, _ in pairs):.0f}")
        print(f"Passing {op} on.", "; ".join(figures))


def print_new_batches() -> None:
    """Each of 500 sizes is met twice. The mean includes the few calls that decide for a range."""
    sizes = random.Random(0).sample(range(1100, 4000), 500)
    autotune.enable(learn=False, signs="any")
    for op in QUICK:
        given, count = given_for(op, 4000), len(OPS[op].inputs)
        calls = [
            call_in(SINGLE, op, (*(each[:size] for each in given[:count]), *given[count:])) for size in sizes
        ]
        call_in(SINGLE, op, given)()
        added = [once_us(call) - once_us(call) for call in calls]
        print(f"A new batch of {op} adds {median(added):.1f} µs, and {mean(added):.1f} µs on average")


def print_memory() -> None:
    autotune.enable(learn=False)
    matrices, sizes = given_for("det", MANY_SHAPES, 2)[0], []
    for batch in range(1, MANY_SHAPES + 1):
        torch.linalg.det(matrices[:batch])
        if batch in (MANY_SHAPES // 10, MANY_SHAPES):
            sizes.append(psutil.Process().memory_info().rss >> 20)
    print(f"After a tenth of {MANY_SHAPES:,} batch sizes: {sizes[0]} MiB. After all: {sizes[1]} MiB")


def print_enabling() -> None:
    def enabling_us(is_on: bool) -> float:
        (autotune.enable if is_on else autotune.disable)()
        return once_us(autotune.enable)

    for is_on in (False, True):
        taken = median(enabling_us(is_on) for _ in range(50))
        print(f"enable() while it is {'on' if is_on else 'off'}: {taken:.0f} µs")


if __name__ == "__main__":
    print(f"{torch.cuda.get_device_name()}, with {library.described()}")
    autotune.cure()
    for part in (print_enabling, print_gains, print_new_batches, print_passing_on, print_memory):
        part()
