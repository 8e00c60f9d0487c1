"""Fit the tables in models/ again from the sweeps in data/: python models/remake.py [h100/dispatch.json]"""

from __future__ import annotations

import sys
from pathlib import Path

from autotune import pipeline
from autotune.analysis.options import FitOptions
from autotune.core.names import DISPATCH, DTYPES, IN_PYTORCH, PATCH, PORTABLE, TABLE_KINDS
from autotune.fit.portable import portable_table
from autotune.fit.tables import table_alone
from autotune.ops.registry import OPS
from autotune.storage import files, table_file

HERE = Path(__file__).parent
EVERYTHING = FitOptions(ops=tuple(OPS), dtypes=DTYPES)
# For each table, its sources and what `autotune fit` is given.
SOURCES = {
    f"{PORTABLE}/dispatch.json": (["h200", "h100", "large-h200", "general-h200"], EVERYTHING),
    **{f"h100/{kind}.json": (["h100"], EVERYTHING) for kind in TABLE_KINDS},
    **{f"h100-patch/{kind}.json": (["h100-lu"], FitOptions((IN_PYTORCH,))) for kind in (DISPATCH, PATCH)},
    **{f"h200/{kind}.json": (["h200"], FitOptions(ops=tuple(OPS))) for kind in TABLE_KINDS},
    **{f"h100-h200/{kind}.json": (["h100", "h200"], FitOptions()) for kind in TABLE_KINDS},
}


def table(name: str) -> bytes:
    (sources, options), path = SOURCES[name], Path(name)
    run, _ = pipeline.read_sources(sources, options)
    is_portable = path.parent.name == PORTABLE
    return table_file.encode(portable_table(run) if is_portable else table_alone(run, options, path.stem))


if __name__ == "__main__":
    for name in sys.argv[1:] or SOURCES:
        files.replace(HERE / name, table(name))
        print(HERE / name)
