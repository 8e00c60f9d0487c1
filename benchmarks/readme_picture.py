"""Draw the pictures in docs/ from the shipped H100 data: python benchmarks/readme_picture.py"""

from pathlib import Path

from autotune import load_table, pipeline
from autotune.analysis.options import FitOptions
from autotune.core.names import DISPATCH, DTYPES
from autotune.fit.tables import fit
from autotune.ops.registry import OPS
from autotune.report import drawing, maps
from autotune.storage import files

DOCS = Path(__file__).parents[1] / "docs"


def winners() -> bytes:
    options = FitOptions(dtypes=("float32",))
    fitted = fit(pipeline.read_sources(["h100"], options)[0], options).fitted
    (dispatch,) = (each for each in fitted if each.task.kind == DISPATCH)
    return maps.picture(dispatch).draw()


def gains() -> bytes:
    """On the held-out shapes, in the fast state, where stock is at its best."""
    entries = load_table("h100").entries
    by_op = {op: [entries[op, d].evidence["held_out"]["fast"]["gain"] for d in DTYPES] for op in OPS}
    ops = sorted(by_op, key=lambda op: -by_op[op][0])
    with drawing.canvas(1, 1, (9, 3.6)) as (figure, panels):
        axes = panels[0, 0]
        for at, dtype in enumerate(DTYPES):
            places = [place + 0.2 * at - 0.3 for place in range(len(ops))]
            heights = [by_op[op][at] - 1 for op in ops]
            axes.bar(places, heights, 0.2, bottom=1, color=drawing.COLOURS[1 + at], label=dtype)
        axes.set_yscale("log")
        ticks = [1, 2, 3, 5, 10, 20]
        axes.set_yticks(ticks, labels=[f"{tick}×" for tick in ticks])
        axes.minorticks_off()
        axes.set_xticks(range(len(ops)), labels=ops, rotation=30, ha="right", rotation_mode="anchor")
        axes.set(ylabel="speed over stock PyTorch", ylim=(1, None), axisbelow=True)
        axes.grid(axis="y", color="#ddd")
        axes.margins(x=0.01)
        axes.legend(ncols=len(DTYPES), frameon=False)
        return drawing.png(figure)


if __name__ == "__main__":
    files.replace(DOCS / "gains.png", gains())
    files.replace(DOCS / "winners.png", winners())
