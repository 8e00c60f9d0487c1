"""Fit every table in models/ again from the sweeps in data/: python models/remake.py"""

from __future__ import annotations

from pathlib import Path

from autotune import catalog, files, pipeline, table_file
from autotune.fit.options import FitOptions
from autotune.fit.tables import table_alone

HERE = Path(__file__).parent
EVERYTHING = FitOptions(ops=tuple(catalog.OPS), dtypes=catalog.DTYPES)
# It lacks the MAGMA preference on its largest shapes, which would mislead thresholds.json.
MORE_LU_SOLVE = str(HERE.parent / "data/more/h100-lu-solve.jsonl.gz")
# Batches of 2^24, which the H100's default sweeps did not reach.
MORE_LONG = str(HERE.parent / "data/more/h100-long.jsonl.gz")
# For each table, what `autotune fit` is given.
SOURCES = {
    "h100/dispatch.json": (["h100", MORE_LU_SOLVE, MORE_LONG], EVERYTHING),
    "h100/thresholds.json": (["h100"], EVERYTHING),
    "h100-patch/dispatch.json": (["h100-lu"], FitOptions(routes=(catalog.IN_PYTORCH,))),
    **{f"h200/{kind}.json": (["h200"], FitOptions(ops=("inv", "lu_factor"))) for kind in catalog.KINDS},
    **{f"h100-h200/{kind}.json": (["h100", "h200"], FitOptions()) for kind in catalog.KINDS},
}


def table(name: str) -> bytes:
    sources, options = SOURCES[name]
    return table_file.encode(
        table_alone(pipeline.read_sources(sources, options)[0], options, Path(name).stem)
    )


if __name__ == "__main__":
    for name in SOURCES:
        files.replace(HERE / name, table(name))
        print(HERE / name)
