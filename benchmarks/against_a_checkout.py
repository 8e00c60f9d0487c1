"""Time the shapes of a bench under this checkout, under others, and on stock, in turns. It needs a GPU.

Each side is a process of its own, with `enable(signs="any", learn=False)` and its own shipped tables.

python benchmarks/against_a_checkout.py OUT.json [CHECKOUT ...] [--shapes N]
"""

from __future__ import annotations

import argparse
import functools
import json
import os
import subprocess
import sys
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from statistics import geometric_mean, median
from typing import Any

STOCK, HERE, IN_PYTHON = "stock", "here", "here, with the executor in Python"
TURNS, SMALL_N, SMALL_US = 4, 128, 40


def serve(side: str) -> None:
    """For each problem on its input, it prints the times of a turn of the call, and of copying the input."""
    import torch

    import autotune
    from autotune.measure.timer import Timer
    from autotune.ops import checking
    from autotune.storage.records import decode_problem

    timer = Timer(torch.cuda.synchronize)
    if side != STOCK:
        autotune.enable(signs="any", learn=False)

    @functools.lru_cache(maxsize=1)
    def prepared(line: str) -> tuple[Any, Any]:
        problem = decode_problem(json.loads(line))
        given, reference = (
            checking.make_input(problem, torch.device("cuda"), 0),
            checking.reference(problem.op),
        )
        call = functools.partial(getattr(reference, "public", reference.stock), *given)
        call()
        autotune.cure()
        return call, max(filter(torch.is_tensor, given), key=torch.numel).clone

    for line in sys.stdin:
        turns = [timer.turn(each) for each in prepared(line)]
        print(json.dumps(turns), flush=True)


def measure(checkouts: list[Path], count: int, names: list[str]) -> Iterator[dict[str, Any]]:
    from autotune.bench import shapes
    from autotune.core.names import CUDA, DEFAULT_OP
    from autotune.ops.registry import OPS

    here = Path(__file__).parents[1]
    folders = {STOCK: here, HERE: here, IN_PYTHON: here} | {each.name: each for each in checkouts}
    workers: dict[str, Any] = {
        side: subprocess.Popen(
            [sys.executable, __file__, "-", "--serve", side],
            env=os.environ
            | {"PYTHONPATH": f"{folder.absolute()}:{os.environ.get('PYTHONPATH', '')}"}
            | {"AUTOTUNE_EXECUTOR": "python" if side == IN_PYTHON else ""},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        for side, folder in folders.items()
    }
    for op in names or [name for name in OPS if not OPS[name].bench_bounds]:  # those that 0.1 has
        for problem in (
            shapes.drawn(count, 0, CUDA) if op == DEFAULT_OP else shapes.drawn_for(op, count, 0, CUDA)
        ):
            times: dict[str, list[float]] = defaultdict(list)
            for turn in range(TURNS):
                for side in [*workers][:: -1 if turn % 2 else 1]:
                    print(json.dumps(problem.record), file=workers[side].stdin, flush=True)
                    call_us, copy_us = json.loads(workers[side].stdout.readline())
                    times[side] += call_us
                    times["copy"] += copy_us
            yield problem.record | {"us": {side: median(each) for side, each in times.items()}}
    for worker in workers.values():
        worker.communicate()


def print_figures(rows: list[dict[str, Any]]) -> None:
    from autotune.ops.registry import OPS

    sides = [side for side in rows[0]["us"] if side not in (STOCK, "copy")]

    def line(label: str, among: list[dict[str, Any]], figure: Any, mean: Any = geometric_mean) -> None:
        print(f"{label:44}", *(f"{mean(figure(row['us'], side) for row in among):9.2f}" for side in sides))

    print("The columns are:", "; ".join(sides))
    for op in dict.fromkeys(row["op"] for row in rows):
        line(
            f"The gain of {op}",
            [row for row in rows if row["op"] == op],
            lambda us, side: us[STOCK] / us[side],
        )
    if square := [row for row in rows if OPS[row["op"]].bench_setting is None and row["n"] <= SMALL_N]:
        line(f"Square ops up to n {SMALL_N}, over a copy", square, lambda us, side: us[side] / us["copy"])
    if small := [row for row in rows if row["us"][IN_PYTHON] < SMALL_US]:
        line(
            f"The median of {len(small)} calls under {SMALL_US} µs", small, lambda us, side: us[side], median
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path, help="a new file, or the output of an earlier run")
    parser.add_argument("checkouts", nargs="*", type=Path)
    parser.add_argument("--shapes", type=int, default=32, help="for each op")
    parser.add_argument("--ops", nargs="*", default=[])
    parser.add_argument("--serve", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.serve:
        serve(arguments.serve)
        sys.exit()
    from autotune.storage import files

    if not arguments.out.exists():
        with arguments.out.open("w") as file:
            for row in measure(arguments.checkouts, arguments.shapes, arguments.ops):
                print(json.dumps(row), file=file, flush=True)
    print_figures([*map(json.loads, files.read_bytes(arguments.out).splitlines())])
