"""Time calls on one large matrix with the tables off and on, or print an earlier run's figures.

python benchmarks/large.py OUT.json [NAME ...] [--shapes N]

The SVD's input has singular values that fall geometrically over 0, 3 or 6 decades. CuPy and JAX get some of
the same matrices. `eigh` is also timed in cuSOLVER's own drivers, which newer releases of PyTorch call.
"""

from __future__ import annotations

import argparse
import json
import os
import random
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import geometric_mean, median
from typing import Any

import torch
from torch import Tensor, linalg

import autotune
from autotune.plan.grid import log_uniform
from autotune.storage import files

LOSS, LONG_CALL_S, TURNS, CONFIRMING_TURNS = 1 / 1.03, 0.1, 5, 15
PEER_SHAPES, LARGEST_FOR_PEERS = 5, 2**23  # the second in elements
Call = Callable[[Tensor], Any]


def _one_large(generator: random.Random) -> tuple[int, int]:
    short = log_uniform(generator, 256, 4096)
    long = short if generator.random() < 0.5 else round(short * 32 ** generator.random())
    return (short, long) if generator.random() < 0.25 else (long, short)


def _many_columns(generator: random.Random) -> tuple[int, int]:
    n = log_uniform(generator, 2049, 8192)
    return (n if generator.random() < 0.5 else round(n * 4 ** generator.random())), n


def _tall(generator: random.Random) -> tuple[int, int]:
    return log_uniform(generator, 4096, 1_000_000), log_uniform(generator, 8, 512)


def _square(least: int, largest: int, generator: random.Random) -> tuple[int, int]:
    return (log_uniform(generator, least, largest),) * 2


def _noise(m: int, n: int, turn: int) -> Tensor:
    return torch.randn(m, n, device="cuda")


def _with_spectrum(dtype: torch.dtype, m: int, n: int, turn: int) -> Tensor:
    count = min(m, n)
    left, right = (
        linalg.qr(torch.randn(side, count, device="cuda", dtype=torch.float64)).Q for side in (m, n)
    )
    matrix: Tensor = left * torch.logspace(0, -3 * (turn % 3), count, device="cuda") @ right.T
    return matrix.to(dtype)


def _covariance(batch: tuple[int, ...], m: int, n: int, turn: int) -> Tensor:
    samples = torch.randn(*batch, n, 2 * n, device="cuda")
    return samples @ samples.mT / n


def _identity(m: int, n: int, turn: int) -> Tensor:
    return torch.eye(n, device="cuda")


def _diagonal(m: int, n: int, turn: int) -> Tensor:
    return torch.rand(n, device="cuda").diag()


@dataclass(frozen=True)
class Case:
    call: Call
    sides: Callable[[random.Random], tuple[int, int]]
    make: Callable[[int, int, int], Tensor]
    rivals: Callable[[], dict[str, Call]] = dict


def _peers() -> dict[str, Call]:
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    import cupy
    import jax

    in_jax = jax.jit(partial(jax.numpy.linalg.svd, full_matrices=False))
    return {
        "cupy": lambda matrix: cupy.linalg.svd(cupy.from_dlpack(matrix), full_matrices=False),
        "jax": lambda matrix: jax.block_until_ready(in_jax(jax.numpy.from_dlpack(matrix))),
    }


def _drivers(compute_v: bool) -> dict[str, Call]:
    """Bare, without the checks of our routes through them."""
    from autotune.gpu import buffers
    from autotune.ops.eigh.routes import cusolver

    def call(solve: cusolver.Solve, matrices: Tensor) -> None:
        copy = buffers.copied(matrices.view(-1, *matrices.shape[-2:]))
        solve(copy, copy.new_empty(copy.shape[:-1]), buffers.new_info(copy), False, compute_v)

    return {
        "syevBatched": partial(call, cusolver.solve_in_chunks),
        "syevd": partial(call, cusolver.solve_on_streams),
    }


_svd, _single, _double = (
    partial(linalg.svd, full_matrices=False),
    *(partial(_with_spectrum, dtype) for dtype in (torch.float32, torch.float64)),
)
_one, _eight, _for_cholesky = (
    partial(_covariance, ()),
    partial(_covariance, (8,)),
    partial(_square, 2049, 8192),
)
CASES = {
    "svd": Case(_svd, _one_large, _single, _peers),
    "svdvals": Case(linalg.svdvals, _one_large, _single),
    "svd_float64": Case(_svd, _one_large, _double),
    "qr": Case(linalg.qr, _many_columns, _noise),
    "tall_qr": Case(linalg.qr, _tall, _noise),
    "upper_cholesky": Case(partial(linalg.cholesky, upper=True), _for_cholesky, _one),
    "cholesky_inverse": Case(
        torch.cholesky_inverse, _for_cholesky, lambda *shape: linalg.cholesky(_one(*shape))
    ),
    "eigh": Case(linalg.eigh, partial(_square, 256, 2048), _one, partial(_drivers, True)),
    "eigvalsh": Case(linalg.eigvalsh, partial(_square, 256, 2048), _one, partial(_drivers, False)),
    "eigh_of_8": Case(linalg.eigh, partial(_square, 512, 1024), _eight, partial(_drivers, True)),
    "eigh_of_identity": Case(linalg.eigh, partial(_square, 33, 4096), _identity),
    "eigh_of_diagonal": Case(linalg.eigh, partial(_square, 33, 4096), _diagonal),
}


def _seconds(call: Call, matrix: Tensor) -> float:
    torch.cuda.synchronize()
    started = time.perf_counter()
    call(matrix)
    torch.cuda.synchronize()
    return time.perf_counter() - started


def _in_turns(call: Call, matrix: Tensor, turns: int) -> dict[str, float]:
    """Each timing follows a call that is not timed, unless stock is so slow that one timing tells all."""
    seconds: dict[str, list[float]] = {"stock": [], "enabled": []}
    for _ in range(turns):
        first = _seconds(call, matrix)
        seconds["stock"].append(first if first > 5 * LONG_CALL_S else _seconds(call, matrix))
        with autotune.enable(signs="any"):
            call(matrix)
            seconds["enabled"].append(_seconds(call, matrix))
        if seconds["stock"][-1] > max(LONG_CALL_S, 1.25 * seconds["enabled"][-1]):
            break
    return {side: median(own) for side, own in seconds.items()}


def time_case(name: str, count: int) -> list[dict[str, Any]]:
    case, generator, rows = CASES[name], random.Random(f"large {name}"), []
    rivals, left_for_peers = case.rivals(), PEER_SHAPES
    for turn in range(count):
        sides = case.sides(generator)
        torch.manual_seed(turn)
        matrix = case.make(*sides, turn)
        row: dict[str, Any] = {"shape": matrix.shape, "seconds": _in_turns(case.call, matrix, TURNS)}
        if _gain(row["seconds"]) < LOSS:
            row["again"] = _in_turns(case.call, matrix, CONFIRMING_TURNS)
        if case.rivals is not _peers or (left_for_peers and matrix.numel() <= LARGEST_FOR_PEERS):
            left_for_peers -= 1
            row["rivals"] = {
                own: min(_seconds(call, matrix) for _ in range(3)) for own, call in rivals.items()
            }
        rows.append(row)
    return rows


def _gain(seconds: dict[str, float]) -> float:
    return seconds["stock"] / seconds["enabled"]


def print_figures(document: dict[str, Any]) -> None:
    print(document["fingerprint"]["gpu"])
    for name, rows in document["cases"].items():
        worst = min(rows, key=lambda row: _gain(row.get("again", row["seconds"])))
        least = _gain(worst.get("again", worst["seconds"]))
        losses = sum(_gain(row["again"]) < LOSS for row in rows if "again" in row)
        print(
            f"{name}: {geometric_mean(_gain(row['seconds']) for row in rows):.2f}× over {len(rows)} shapes, "
            f"{losses} confirmed losses, the least {least:.2f}× at {worst['shape']}"
        )
        if beside := [row for row in rows if row.get("rivals")]:
            times = [{**row["rivals"], "the fastest of them": min(row["rivals"].values())} for row in beside]
            for rival in times[0]:
                gains = [
                    own[rival] / row["seconds"]["enabled"] for own, row in zip(times, beside, strict=True)
                ]
                print(
                    f"  over {rival}: {geometric_mean(gains):.2f}× on {len(gains)} shapes, "
                    f"the least {min(gains):.2f}×"
                )


def time_all(names: list[str], count: int, path: Path) -> None:
    from autotune.gpu import fingerprint

    document: dict[str, Any] = {"fingerprint": fingerprint.of_gpu(None), "cases": {}}
    for name in names or CASES:
        document["cases"][name] = time_case(name, count)
        files.replace(path, json.dumps(document).encode())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path, help="a new file, or the output of an earlier run")
    parser.add_argument("names", nargs="*", help="by default all")
    parser.add_argument("--shapes", type=int, default=15, help="for each")
    arguments = parser.parse_args()
    if not arguments.out.exists():
        time_all(arguments.names, arguments.shapes, arguments.out)
    print_figures(json.loads(files.read_bytes(arguments.out)))
