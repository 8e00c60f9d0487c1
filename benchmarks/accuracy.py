"""The one-launch inverses against stock, from well conditioned to nearly singular. Needs a GPU.

python benchmarks/accuracy.py [--out FILE]
"""

from __future__ import annotations

import argparse
import json
from itertools import product
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from autotune.core.names import CUDA, DTYPES
from autotune.core.problem import Problem
from autotune.ops.checking import precise
from autotune.ops.registry import routes_of
from autotune.ops.running import routes

MATRICES = 1000
SIZES = (2, 3, 4, 6, 8, 13, 24, 32, 64, 112, 176, 240)
STEPS = 6  # of the condition number, from 1 to NEAREST / epsilon
NEAREST = 0.1
MEASURES = ("error", "AX - I", "XA - I")
QUANTILES = {"median": 0.5, "p99": 0.99}
_REFINEMENTS = 3

norm = torch.linalg.matrix_norm


def _unitary(n: int, dtype: torch.dtype) -> Tensor:
    """Orthogonalised twice, through Cholesky factors: a batched QR loops."""
    columns = torch.randn(MATRICES, n, n, dtype=dtype, device="cuda")
    for _ in range(2):
        factor = torch.linalg.cholesky(columns.mH @ columns, upper=True)
        columns = torch.linalg.solve_triangular(factor, columns, upper=True, left=False)
    return columns


def _residual(left: Tensor, right: Tensor) -> Tensor:
    return precise.difference(left, right, precise.identity_like(left))


def _reference(matrices: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The inverse as the sum of two float64 parts, by refinement, and the size of the last step."""
    lu, pivots, _ = torch.linalg.lu_factor_ex(matrices)
    high = torch.linalg.inv_ex(matrices).inverse
    residual = _residual(matrices, high)
    low = -torch.linalg.lu_solve(lu, pivots, residual)
    for _ in range(_REFINEMENTS):
        step = torch.linalg.lu_solve(lu, pivots, residual + precise.difference(matrices, low, 0))
        low -= step
    return high, low, norm(step) / norm(high)


def _figures(matrices: Tensor, high: Tensor, low: Tensor, inverse: Tensor) -> dict[str, dict[str, float]]:
    inverse = inverse.to(matrices.dtype)
    sizes = (
        norm(inverse - high - low) / norm(high),
        norm(_residual(matrices, inverse)),
        norm(_residual(inverse, matrices)),
    )
    return {
        measure: {name: _quantile(values, share) for name, share in QUANTILES.items()}
        for measure, values in zip(MEASURES, sizes, strict=True)
    }


def _quantile(values: Tensor, share: float) -> float:
    """A matrix that was found singular counts as the worst."""
    return float(values.nan_to_num(torch.inf).quantile(share, interpolation="lower"))


def measure() -> list[dict[str, Any]]:
    torch.manual_seed(0)
    specs = [spec for spec in routes_of("inv", CUDA).values() if spec.is_one_launch]
    calls = {spec.name: routes.load(spec).call for spec in specs}
    rows = []
    for dtype, n in product(DTYPES, SIZES):
        names = [spec.name for spec in specs if spec.takes(Problem("inv", dtype, n, MATRICES))]
        if not names:
            continue
        own = getattr(torch, dtype)
        wide = torch.promote_types(own, torch.float64)
        left, right = _unitary(n, wide), _unitary(n, wide)
        for step in range(STEPS):
            condition = (NEAREST / torch.finfo(own).eps) ** (step / (STEPS - 1))
            values = condition ** -torch.linspace(0, 1, n, dtype=torch.float64, device="cuda")
            matrices = ((left * values) @ right).to(own)
            exact = matrices.to(wide)
            high, low, last_step = _reference(exact)
            answers = {
                "stock": torch.linalg.inv_ex(matrices),
                **{name: calls[name](matrices) for name in names},
            }
            figures = {name: _figures(exact, high, low, answer[0]) for name, answer in answers.items()}
            unsure = _quantile(last_step, QUANTILES["p99"]) / figures["stock"]["error"]["p99"]
            rows.append(
                {"dtype": dtype, "n": n, "condition": condition, "reference_off_by": unsure, **figures}
            )
    return rows


def show(rows: list[dict[str, Any]]) -> None:
    print("Ours over stock's, the least and the largest over all sizes and condition numbers:")
    columns = list(product(MEASURES, QUANTILES))
    print(f"{'':11}", *(f"{' '.join(column):>14}" for column in columns))
    for dtype in DTYPES:
        pairs = [
            (row[name], row["stock"])
            for row in rows
            if row["dtype"] == dtype
            for name in row
            if "fused" in name
        ]
        ratios = [[ours[measure][q] / stock[measure][q] for ours, stock in pairs] for measure, q in columns]
        print(f"{dtype:11}", *(f"{min(own):9.2f}–{max(own):.2f}" for own in ratios))
    worst = max(row["reference_off_by"] for row in rows)
    print(f"The reference's last correction is at most {worst:.0e} of stock's error.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, help="for every figure, as JSON")
    out = parser.parse_args().out
    measured = measure()
    show(measured)
    if out:
        out.write_text(json.dumps({"gpu": torch.cuda.get_device_name(), "rows": measured}))
