"""Fit every table in models/ again from the sweeps in data/: python models/remake.py"""

from __future__ import annotations

from pathlib import Path

from autotune import catalog, files, pipeline, table_file
from autotune.fit.options import FitOptions
from autotune.fit.tables import tables_alone

HERE = Path(__file__).parent
# By folder, what `autotune fit` is given.
SOURCES = {
    "h100": (["h100"], FitOptions(ops=tuple(catalog.OPS), dtypes=catalog.DTYPES)),
    "h200": (["h200"], FitOptions(ops=("inv", "lu_factor"))),
    "h100-h200": (["h100", "h200"], FitOptions()),
    "h100-patch": (["h100-lu"], FitOptions(routes=(catalog.IN_PYTORCH,))),
}


def tables(folder: str) -> dict[str, bytes]:
    names, options = SOURCES[folder]
    fitted = tables_alone(pipeline.read_sources(names, options)[0], options)
    # With --routes pytorch, thresholds.json is the card's own over again.
    kinds = [catalog.DISPATCH] if options.routes else catalog.KINDS
    return {f"{kind}.json": table_file.encode(fitted[kind]) for kind in kinds}


if __name__ == "__main__":
    for folder in SOURCES:
        for name, content in tables(folder).items():
            files.replace(HERE / folder / name, content)
            print(HERE / folder / name)
