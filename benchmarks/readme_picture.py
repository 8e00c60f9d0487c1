"""Draw the pictures in docs/ from the data that is shipped: python benchmarks/readme_picture.py"""

import json
from pathlib import Path
from typing import Any

from autotune import pipeline
from autotune.analysis.options import FitOptions
from autotune.bench import figures
from autotune.core.names import REAL_DTYPES
from autotune.fit.tables import fit
from autotune.report import drawing, libraries_map
from autotune.storage import files

DOCS = Path(__file__).parents[1] / "docs"
BENCH = DOCS.parent / "data/bench/h200.json.gz"


def libraries() -> bytes:
    run, _ = pipeline.read_sources(["h100"], FitOptions())
    (picture,) = libraries_map.picture(fit(run, FitOptions()))
    return picture.draw()


def gains_in(bench: dict[str, Any]) -> dict[str, list[float]]:
    """By op, for each real dtype."""
    return {
        op: [figures.mean_gain([row for row in rows if row["dtype"] == dtype]) for dtype in REAL_DTYPES]
        for op, rows in figures.rows_by_op(bench).items()
    }


def gains() -> bytes:
    by_op = gains_in(json.loads(files.read_bytes(BENCH)))
    ops = sorted(by_op, key=lambda op: -by_op[op][0])
    with drawing.canvas("The gain of each op, on an NVIDIA H200 with torch 2.11", 1, 1, (9, 3.6)) as (
        figure,
        panels,
    ):
        axes = panels[0, 0]
        for at, dtype in enumerate(REAL_DTYPES):
            places = [place + 0.38 * at - 0.19 for place in range(len(ops))]
            heights = [by_op[op][at] - 1 for op in ops]
            axes.bar(places, heights, 0.38, bottom=1, color=drawing.COLOURS[1 + at], label=dtype)
        axes.set_yscale("log")
        ticks = [1, 2, 3, 5, 10, 20, 50, 100]
        axes.set_yticks(ticks, labels=[f"{tick}×" for tick in ticks])
        axes.minorticks_off()
        axes.set_xticks(range(len(ops)), labels=ops, rotation=30, ha="right", rotation_mode="anchor")
        axes.set(ylabel="speed over stock PyTorch", ylim=(1, None), axisbelow=True)
        axes.grid(axis="y", color="#ddd")
        axes.margins(x=0.01)
        axes.legend(ncols=len(REAL_DTYPES), frameon=False)
        return drawing.png(figure)


if __name__ == "__main__":
    files.replace(DOCS / "gains.png", gains())
    files.replace(DOCS / "libraries.png", libraries())
