"""Take the README's picture from the report on the shipped H100 sweep: python benchmarks/readme_picture.py"""

from pathlib import Path

from autotune import pipeline
from autotune.analysis.options import FitOptions
from autotune.core.names import DISPATCH
from autotune.fit.tables import fit
from autotune.report import maps
from autotune.storage import files

if __name__ == "__main__":
    options = FitOptions(dtypes=("float32",))
    fitted = fit(pipeline.read_sources(["h100"], options)[0], options).fitted
    (dispatch,) = (each for each in fitted if each.task.kind == DISPATCH)
    files.replace(Path(__file__).parents[1] / "docs/winners.png", maps.picture(dispatch).draw())
