"""Every route's worst residual over its bound, on hard matrices. A route fails above 1.

python benchmarks/residuals.py [--cpu] [--ops OP ...] [--sizes N ...] [--routes ROUTE ...] [--out FILE]

With --steep, the only family is one of condition 0.1/ε.
"""

from __future__ import annotations

import argparse
import functools
import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import product
from pathlib import Path
from typing import Any

import torch

from autotune.core.axes import NRHS, UPPER, M
from autotune.core.names import CPU, CUDA, DTYPES, PREFERENCES
from autotune.core.problem import Problem
from autotune.ops.checking import accuracy, families, reference
from autotune.ops.registry import OPS, routes_of
from autotune.ops.running import routes

SIZES = (2, 3, 6, 8, 16, 32, 48, 100, 128, 176, 240, 384)
FEW_FROM = 300  # in n; from there only the kernel family, the hardest, and one variant


def _variants(op: str, dtype: str, n: int) -> list[Problem]:
    tall, wide = ({M: rows, **(OPS[op].bench_setting or {})} for rows in (5 * n, (n + 1) // 2))
    every = None, {NRHS: 1, UPPER: True}, *[tall, wide] * (M in OPS[op].axes), OPS[op].settings[-1]
    problems = (OPS[op].problem(dtype, n, families.COUNT, values) for values in every)  # type: ignore[arg-type]
    return list(dict.fromkeys(problems))[: 1 if n >= FEW_FROM else None]


def measure(
    device: str,
    sizes: Sequence[int],
    dtypes: Sequence[str],
    ops: Sequence[str],
    routes_named: Sequence[str],
    is_steep: bool,
) -> Iterator[dict[str, Any]]:
    load = functools.cache(lambda spec: routes.load(spec).call)
    for dtype, n, op in product(dtypes, sizes, ops):
        own_families = ("steep",) if is_steep else OPS[op].families[: 1 if n >= FEW_FROM else None]
        for shape, family in product(_variants(op, dtype, n), own_families):
            trials: dict[Problem, accuracy.Trial] = {}
            for spec in routes_of(op, device).values():
                problem = spec.limits.nearest(shape)
                if spec.name in PREFERENCES or problem.n != n or not spec.takes(problem):
                    continue
                if routes_named and spec.name not in routes_named:
                    continue
                if NRHS.code(problem) > NRHS.code(shape):  # the route is only for huge problems
                    continue
                if problem not in trials:
                    stock = reference(op).stock
                    trials[problem] = accuracy.Trial(problem, family, torch.device(device), stock, stock)
                for name, ratio in trials[problem].ratios(load(spec)).items():
                    yield {
                        **problem.record,
                        "family": family,
                        "route": spec.name,
                        "residual": name,
                        "ratio": ratio,
                    }


def show(rows: Sequence[dict[str, Any]]) -> None:
    groups = defaultdict(list)
    for row in rows:
        groups[row["op"], row["residual"], row["route"]].append(row)
    for (op, residual, route), own in sorted(groups.items()):
        worst = max(own, key=lambda row: row["ratio"])
        where = f"{worst['family']}, {worst['dtype']}, n {worst['n']}"
        print(f"{op:17}{residual:26}{route:24}{worst['ratio']:9.3g}  {where}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cpu", action="store_true")
    parser.add_argument("--sizes", type=int, nargs="+", default=SIZES)
    parser.add_argument("--ops", nargs="+", choices=OPS, default=list(OPS))
    parser.add_argument("--dtypes", nargs="+", choices=DTYPES, default=DTYPES)
    parser.add_argument("--routes", nargs="+", default=[])
    parser.add_argument("--steep", action="store_true")
    parser.add_argument("--out", type=Path, help="for every figure, as JSON")
    given = parser.parse_args()
    measured = list(
        measure(CPU if given.cpu else CUDA, given.sizes, given.dtypes, given.ops, given.routes, given.steep)
    )
    show(measured)
    if given.out:
        device = "cpu" if given.cpu else torch.cuda.get_device_name()
        given.out.write_text(json.dumps({"device": device, "rows": measured}))
