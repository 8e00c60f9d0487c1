"""Time ops on square matrices of n 129-2048, with the tables off and on in turns, as `autotune bench` does.

python benchmarks/large_matrices.py OUT.json [--ops OP[:SHAPES] ...] [--table TABLE] [--cpu]

Given an OUT.json that exists, it times nothing, and prints the figures again.
"""

from __future__ import annotations

import argparse
import json
import random
from collections.abc import Sequence
from contextlib import closing
from itertools import product
from pathlib import Path
from typing import Any

from autotune.analysis.timings import geometric_mean
from autotune.bench import figures
from autotune.bench.manager import Team
from autotune.bench.shapes import SINGLE, WITH_BACKWARD
from autotune.core.axes import NRHS, Axis, Value
from autotune.core.names import CPU, CUDA, REAL_DTYPES, STOCK
from autotune.core.problem import Problem
from autotune.ops.registry import OPS
from autotune.plan.grid import log_uniform
from autotune.plan.plan import Plan
from autotune.runtime import selection
from autotune.storage import files
from autotune.storage.records import decode_problem

# The least and the largest n, and the most elements in a tensor and n³·batch. The first are the inverse's.
BOUNDS = {CUDA: (129, 2048, 2**26, 2**35), CPU: (8, 32, 2**12, 2**16)}
# By batch and n: the ms that the author of PyTorch 2.15's LU reports for float32 on an H100, at
# github.com/nikitaved/custom_lu_batched_kernel_bench.
PUBLISHED_MS = dict(
    zip(
        product((16, 64), (256, 512, 1024, 2048)), (0.52, 1.57, 4.7, 17.3, 0.62, 1.98, 7.5, 34.8), strict=True
    )
)
BACKWARD_SHAPES = 25  # of an op that a bench times with its backward pass
NAMED = [
    *(OPS["lu_factor"].problem("float32", n, batch) for batch, n in PUBLISHED_MS),
    OPS["cholesky"].problem("float32", 256, 16),
    *(OPS["inv"].problem(dtype, n, 1) for dtype in REAL_DTYPES for n in (129, 181, 256, 257, 362, 512)),
]

Row = dict[str, Any]


def drawn(op: str, count: int, device: str) -> list[Problem]:
    least, largest, elements, work = BOUNDS[device]
    generator, declared = random.Random(f"large {op}"), OPS[op]
    problems: dict[Problem, None] = {}
    while len(problems) < count:
        n, batch = log_uniform(generator, least, largest), log_uniform(generator, 1, 2**17)
        values: dict[Axis, Value] = {NRHS: generator.choice((1, n, log_uniform(generator, 1, 4096)))}
        values.update(generator.choice(declared.settings).items() if declared.bench_setting is None else ())
        problem = declared.problem(REAL_DTYPES[len(problems) % 2], n, batch, values)
        if problem.largest_input <= elements and problem.work <= work:
            problems[problem] = None
    return list(problems)


def timed(team: Team, problem: Problem, *, with_backward: bool = False) -> Row:
    row: Row = problem.record | team.ask("measure", problem, (SINGLE, *[WITH_BACKWARD] * with_backward))
    if modes := figures.apparent_losses(row):
        row["again_us"] = [
            team.ask("measure_again", problem, modes) for _ in range(figures.CONFIRMING_ROUNDS)
        ]
    return row


def measure(path: Path, ops: Sequence[str], table: str | None, device: str) -> None:
    """The file is written after each op, so a run that is cut short keeps those."""
    counts = {op: int(count or 200) for op, _, count in (each.partition(":") for each in ops)}
    with closing(Team()) as team:
        plan, chosen = Plan(device=device, ops=tuple(counts)), selection.select(table, False)
        document = {"fingerprint": team.ask("open", plan, chosen), "ops": {}}
        document["named"] = [timed(team, each) for each in NAMED if device == CUDA and each.op in counts]
        for op, count in counts.items():
            document["ops"][op] = [
                timed(team, problem, with_backward=OPS[op].bench_with_backward and at < BACKWARD_SHAPES)
                for at, problem in enumerate(drawn(op, count, device))
            ]
            path.write_text(json.dumps(document | {"faults": team.ask("faults")}))


def mean_gain(rows: Sequence[Row], mode: str = SINGLE) -> str:
    times = [row["times_us"][mode] for row in rows]
    return f"{geometric_mean(each[STOCK] / each['enabled'] for each in times):.2f}" if times else ""


def show(document: dict[str, Any]) -> None:
    print(document["fingerprint"].get("gpu", ""), *document["faults"])
    print(
        "op, shapes, gain, in float32, in float64, single matrices, rerouted, the worst of those, of the rest"
    )
    for op, rows in document["ops"].items():
        parts = [rows, *([row for row in rows if row["dtype"] == dtype] for dtype in REAL_DTYPES)]
        parts.append([row for row in rows if row["batch"] == 1])
        gains = [
            [figures.settled_gain(row) for row in rows if (row["route"] == STOCK) == is_stock]
            for is_stock in (False, True)
        ]
        worst = (f"{min(each):.2f}" if each else "" for each in gains)
        print(op, len(rows), *map(mean_gain, parts), len(gains[0]), *worst, sep=", ")
        if both := [row for row in rows if WITH_BACKWARD in row["times_us"]]:
            least = min(figures.settled_gain(row, WITH_BACKWARD) for row in both)
            print(f"{op} forward and backward: {mean_gain(both, WITH_BACKWARD)}×, and at worst {least:.2f}×")
    over_published = []
    for row in document["named"]:
        times = row["times_us"][SINGLE]
        print(f"{decode_problem(row)}: {times['enabled']:.0f} µs, {mean_gain([row])}×")
        if row["op"] == "lu_factor":
            over_published.append(1000 * PUBLISHED_MS[row["batch"], row["n"]] / times["enabled"])
    if over_published:
        print(f"lu_factor over the published times: {geometric_mean(over_published):.2f}×")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("--ops", nargs="+", default=[name for name, op in OPS.items() if op.blocked])
    parser.add_argument("--table")
    parser.add_argument("--cpu", action="store_true")
    given = parser.parse_args()
    if not given.out.exists():
        measure(given.out, given.ops, given.table, CPU if given.cpu else CUDA)
    show(json.loads(files.read_bytes(given.out)))
