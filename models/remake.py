"""Fit every table in models/ again from the sweeps in data/: python models/remake.py"""

from __future__ import annotations

from pathlib import Path

from autotune import files, measurements, measurements_file, shipped, table_file
from autotune.fit.options import FitOptions
from autotune.fit.tables import fit

HERE = Path(__file__).parent


def sources() -> dict[str, list[Path]]:
    """By folder: each card alone, and one rule for all of them."""
    sweeps = shipped.sweeps()
    return {**{name: [path] for name, path in sweeps.items()}, "-".join(sweeps): list(sweeps.values())}


def tables(paths: list[Path]) -> dict[str, bytes]:
    run = measurements.merge([measurements_file.read(path) for path in paths])
    return {f"{kind}.json": table_file.encode(table) for kind, table in fit(run, FitOptions()).tables.items()}


if __name__ == "__main__":
    for folder, paths in sources().items():
        for name, content in tables(paths).items():
            files.replace(HERE / folder / name, content)
            print(HERE / folder / name)
